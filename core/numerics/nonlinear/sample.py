"""A weighted regression sample, and the score by which flexible models of residuals are tuned."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from core.numerics.device import Array, namespace, to_numpy
from core.numerics.row_array import RowArray, leading_columns, rows_of, spans

# A fit to in-sample residuals comes out too small, and may be enlarged by up to this factor.
LARGEST_SCALE = 3.0
# A fall in `Sample.error` of less than this is no progress.
LEAST_PROGRESS = 5e-4


@dataclass(frozen=True)
class Sample:
    """Distinct `inputs` (n, k), the mean `targets` (n, m) of each, and their `weights` (n,).

    The first two may each be a `RowArray`. Indexing then gives a sample of arrays.
    """

    inputs: Array
    targets: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def is_held(self) -> bool:
        return not any(isinstance(one, RowArray) for one in (self.inputs, self.targets))

    def __getitem__(self, chosen: slice | Array) -> "Sample":
        return Sample(*(rows_of(one, chosen) for one in (self.inputs, self.targets, self.weights)))

    def leading(self, reads: int, writes: int) -> "Sample":
        """With only the first columns of the inputs and of the targets."""
        inputs, targets = leading_columns(self.inputs, reads), leading_columns(self.targets, writes)
        return Sample(inputs, targets, self.weights)

    def blocks(self) -> Iterator["Sample"]:
        return (self[span] for span in spans(len(self)))

    def at_most(self, size: int, rng: np.random.Generator) -> "Sample":
        return self[:] if len(self) <= size else self[rng.permutation(len(self))[:size]]

    def error(self, predicted: Array) -> float:
        """Σ w ‖t - s p‖² / Σ w ‖t‖², at the best scale s from 0 to `LARGEST_SCALE`: at most 1."""
        xp, pairs = (
            namespace(predicted),
            [(predicted, self.targets), (predicted,) * 2, (self.targets,) * 2],
        )
        inner = xp.stack([xp.sum(self.weights @ (first * second)) for first, second in pairs])
        agreement, size, total = to_numpy(inner).tolist()
        if not (agreement > 0 and 0 < size < np.inf):
            return 1.0
        scale = min(agreement / size, LARGEST_SCALE)
        return 1 - scale * (2 * agreement - scale * size) / total
