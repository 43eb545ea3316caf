"""What a transfer compares: several stores, or the values of one store's variable."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from core.fits.linear.ridge_fits import fitted_ridge
from core.study.levels import by_in_key, check_variable, dividing_variables, levels_of
from core.study.settings import DrawSettings, Settings
from core.study.states import shared_between
from core.study.study import Study
from data import Refusal, Store

# The ids of a store's rows are the first of these that it has.
ROW_LABELS = ("row_id", "row")


class PartSettings(Settings):
    own_arms = ("context",)
    choices: ClassVar[dict[str, Any]] = {"by": lambda store: [None, *dividing_variables(store)]}

    by: str | None = Field(
        None, title="By", description="A variable of the rows, whose values take the stores' place."
    )
    layers: tuple[int, ...] = Field(
        (), title="Layers", description="A layer for each store, where they do not share `layer`."
    )

    def fitted_to(self, store: Store) -> Self:
        if self.by:
            check_variable(store, self.by)
        layer = self.layers[0] if self.layers else self.layer
        # The folds are dealt anew for all parts, so there are no fits for screening to spare.
        group_by = "similar" if self.minds_near_duplicates else self.group_by
        return self.model_copy(update={"by": self.by or None, "layer": layer, "group_by": group_by})


class TransferSettings(PartSettings, DrawSettings):
    pass


@dataclass(frozen=True)
class TransferSide:
    """One side of a transfer: some fit `rows` of the `store`-th study."""

    name: str
    store: int
    study: Study
    rows: np.ndarray


def studies_of(study: Study) -> list[Study]:
    """A study of each store, at its own layer."""
    settings, count = study.settings, 1 + len(study.others)
    if settings.by and study.others:
        raise Refusal("`by` divides one store. Give one store, or leave `by` out.")
    if len(settings.layers) not in (0, count):
        raise Refusal(
            f"`layers` takes a layer for each store: {count}, not {len(settings.layers)}."
        )
    studies = [study, *map(study.of_store, study.others)]
    layers = settings.layers or [study.layer] * count
    return [one.having(layer=layer) for one, layer in zip(studies, layers, strict=True)]


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that is already taken."""
    found: list[str] = []
    for name in names:
        tried = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
        found.append(next(one for one in tried if one not in found))
    return found


def stores_in_key(study: Study, hash_of: Callable[..., Any]) -> dict[str, Any]:
    """The `also_keyed` of a step that compares parts. The result is labelled by the stores' names,
    so those are in it too."""
    if not study.others:
        return by_in_key(study, hash_of) or {"name": study.store.name}
    found: dict[str, Any] = {}
    for at, one in enumerate(studies_of(study)):
        inputs = fitted_ridge.task(one, "context", False).inputs(one, hash_of)
        inputs |= {name: one.hash_of(name, hash_of) for name in ROW_LABELS if name in one.store}
        named = inputs | {"name": one.store.name}
        found |= {f"{name} of store {at + 1}": value for name, value in named.items()}
    return found


def parts_of(study: Study) -> list[TransferSide]:
    studies = studies_of(study)
    with shared_between(len(studies)):
        rows = [one.rows.fit for one in study.each(studies)]
        _ = [(one.contexts, one.answers) for one in studies]
    if study.settings.by:
        levels = zip(*levels_of(study.store, study.settings.by, rows[0]), strict=True)
        return [TransferSide(str(name), 0, study, own) for name, own in levels]
    names = numbered(one.store.name for one in studies)
    return [TransferSide(names[at], at, studies[at], rows[at]) for at in range(len(studies))]
