"""A gate: one check on whether a number may be quoted. It travels with the result."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
import xarray as xr

from core.study.settings import DEFAULT_DRAWS, MEAN_DRAWS, Settings
from data import Store

Status = Literal["pass", "caution", "fail"]
EFFORT = "Effort"
SIGNAL, PERMUTATION_NULL = "Held-out signal", "Permutation null"
ABSENT_CHUNKS = "Absent chunks"
DRAWN_ROWS = "Drawn rows"
MOST_LISTED = 20


@dataclass(frozen=True)
class Remedy:
    """What would help, in a form that a page can offer as a link whose words are `text`.

    `settings` are the values to change; a `filter` among them is added to the result's own.
    `read` names another read to open, under the same settings.
    """

    text: str
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    read: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", json.loads(json.dumps(self.settings)))


@dataclass(frozen=True)
class Gate:
    """One check of a result. A caution qualifies a number, and a failure withholds its claim.

    Attributes
    ----------
    name
        What was checked, such as "Grouped folds". It is the same whatever was found.
    status
        "pass", "caution" or "fail".
    value
        The figure that was judged.
    sentence
        What was found, what that means for this number, and what would help.
    arm
        The arm that it binds. None binds the whole result.
    finding
        The trouble in a few words, such as "Some rows are never scored".
    remedy
        The change that the sentence advises, if a setting or another read makes it.
    store_wide
        Whether it is a fact about the store and its folds, the same for every read.
    rows
        The store positions of the first rows concerned.
    prefixes
        The ids of the first prefixes concerned.
    """

    name: str
    status: Status
    value: float | None
    sentence: str
    arm: str | None = None
    _: KW_ONLY
    finding: str = ""
    remedy: Remedy | None = None
    store_wide: bool = False
    rows: Sequence[int] | np.ndarray = ()
    prefixes: Sequence[str] | np.ndarray = ()

    def __post_init__(self) -> None:
        known = self.value is not None and math.isfinite(self.value)
        object.__setattr__(self, "value", float(self.value or 0) if known else None)
        object.__setattr__(self, "arm", self.arm and str(self.arm))
        object.__setattr__(self, "rows", tuple(map(int, self.rows[:MOST_LISTED])))
        object.__setattr__(self, "prefixes", tuple(map(str, self.prefixes[:MOST_LISTED])))

    @property
    def title(self) -> str:
        """What to call it in a list or a caption: the trouble if there is any, else the check."""
        return self.finding if self.finding and self.status != "pass" else self.name


def gates_of(result: xr.Dataset) -> list[Gate]:
    """The checks that travel with a result.

    Parameters
    ----------
    result
        What `core.compute` or `core.find` returned.

    Returns
    -------
    list of Gate
        Its gates, each with a `name`, a `status` ("pass", "caution" or "fail"), a `sentence`, and
        the `arm` that it binds, if it binds just one.

    Examples
    --------
    >>> result = core.compute("demo", "maps")
    >>> [gate.sentence for gate in core.gates_of(result) if gate.status != "pass"]
    """
    return [
        Gate(**gate | {"remedy": Remedy(**gate["remedy"]) if gate.get("remedy") else None})
        for gate in result.attrs["gates"]
    ]


def named(names: Iterable[object], most: int = 3) -> str:
    """The first few, for a sentence: "a", "a and b", "a, b, c and 4 more"."""
    listed = [str(name) for name in names]
    if len(listed) > most + 1:
        listed[most:] = [f"{len(listed) - most:,} more"]
    return " and ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))


def inherited(result: xr.Dataset) -> list[Gate]:
    """The gates that bind a read which builds on this result. Less those that every read adds."""
    return [one for one in gates_of(result) if one.name not in (EFFORT, ABSENT_CHUNKS, DRAWN_ROWS)]


def certified(result: xr.Dataset, gates: Iterable[Gate]) -> xr.DataArray:
    """False wherever a failed gate withholds the claim: per arm, if the result has arms."""
    failed = {gate.arm for gate in gates if gate.status == "fail"}
    if "arm" not in result.dims:
        return xr.DataArray(not failed)
    return xr.DataArray([not failed & {arm, None} for arm in result["arm"].values], dims="arm")


def effort(settings: Settings) -> list[Gate]:
    """A caution on any result that was computed with less than the default effort."""
    draws = getattr(settings, "draws", DEFAULT_DRAWS)
    if not settings.quick and draws >= DEFAULT_DRAWS:
        return []
    sentence = "Computed with less than the default effort. Run it in full before quoting it."
    full = {"quick": False} | ({"draws": DEFAULT_DRAWS} if hasattr(settings, "draws") else {})
    remedy = Remedy("Run it in full", full)
    return [Gate(EFFORT, "caution", draws, sentence, finding="Reduced effort", remedy=remedy)]


def drawn_row_gates(settings: Settings, store: Store) -> list[Gate]:
    """A caution where the target is the mean of draws that only some rows have."""
    if settings.target != MEAN_DRAWS or (drawn := store.sizes["drawn"]) >= store.n_rows:
        return []
    sentence = (
        f"Only {drawn:,} of {store.n_rows:,} rows have draws, and held-out scores are of those "
        "alone. The others keep their one answer, in training and in any figure of all fit rows."
    )
    finding = "Only drawn rows are scored"
    return [Gate(DRAWN_ROWS, "caution", drawn, sentence, finding=finding, store_wide=True)]
