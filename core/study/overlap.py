"""Which scored rows an imported map is known not to have seen. Only those count as held out."""

from dataclasses import dataclass, replace

import numpy as np

from core.numerics.lazy import cached_property
from core.study.folds import Split

LEAST_GROUPS = 2  # with fewer, a score has no interval


@dataclass(frozen=True)
class Overlap:
    """`seen` masks the store rows that share a group, of a kind that `split` holds out, with the
    map's training rows. It is None where that is not known."""

    split: Split
    seen: np.ndarray | None

    @classmethod
    def of(
        cls, split: Split, codes: dict[str, np.ndarray], met: dict[str, np.ndarray]
    ) -> "Overlap":
        """`codes` group the rows for each kind of group. `met` is the map's `Training.seen`."""
        if not set(split.units) <= set(met):
            return cls(split, None)
        masks = [seen_groups(codes[unit], met[unit]) for unit in split.units]
        return cls(split, np.any(masks, axis=0))

    @property
    def share(self) -> float:
        """Of the rows that the folds would score; NaN if it is not known."""
        return np.nan if self.seen is None else float(self.seen[self.split.scored].mean())

    @cached_property
    def leaves_rows(self) -> bool:
        """Whether enough groups are new to the map for a held-out score."""
        if self.seen is None:
            return False
        new = self.split.scored[~self.seen[self.split.scored]]
        return all(len(set(codes[new])) >= LEAST_GROUPS for codes in self.split.units.values())

    @cached_property
    def new_split(self) -> Split:
        """The same folds, scoring only the new rows; or all of them, unless it `leaves_rows`."""
        if self.seen is None or not self.leaves_rows:
            return self.split
        return replace(self.split, test=tuple(test[~self.seen[test]] for test in self.split.test))


def seen_groups(codes: np.ndarray, met: np.ndarray) -> np.ndarray:
    """A mask of the rows whose group has any row in the mask `met`."""
    return np.isin(codes, codes[met])
