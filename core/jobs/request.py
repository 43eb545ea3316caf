"""A request for one read of one store, and its answer in this process."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import xarray as xr

from core.jobs.every_layer import ALL_LAYERS, stacked_by_layer
from core.reads import read_named
from core.study.result import Result
from core.study.settings import Settings
from core.study.steps import Read, Task
from core.study.study import Progress, Study, no_progress
from data import Refusal, Store, StoreError, StoreLike, open_store
from data.results.bank import Bank
from data.store import attachments
from data.zarr_io.location import Location

BankLike = Bank | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Request:
    """Checked against its store, hashable, and small enough to send to a worker."""

    store_path: Location
    store_name: str
    read_name: str
    settings: Settings
    bank: Bank
    device: str = "auto"
    others: tuple[tuple[Location, str], ...] = ()  # the path and name of each further store

    @classmethod
    def of(
        cls,
        store: StoreLike,
        read: str,
        *,
        device: str = "auto",
        results: BankLike = None,
        others: Sequence[StoreLike] = (),
        **settings: Any,
    ) -> "Request":
        """Refuses an unknown read, a bad setting, or a store that lacks what the read needs.

        Where one of `others` lacks the store's headline layer, each is by default read at its own.
        """
        root = Bank.at(results).root
        opened, *further = (open_store(one, root) for one in (store, *others))
        return cls.of_open(opened, read, device=device, results=results, others=further, **settings)

    @classmethod
    def of_open(
        cls,
        store: Store,
        read: str,
        *,
        device: str = "auto",
        results: BankLike = None,
        others: Sequence[Store] = (),
        **settings: Any,
    ) -> "Request":
        """The same, for stores that were opened with their attachments in `results`."""
        declared = read_named(read)
        if others and not declared.takes_others:
            raise Refusal(f"{read} reads one store. Leave out `others`.")
        unset = settings.get("layer") is None and not settings.get("layers")
        if unset and any(store.headline_layer not in one.layers for one in others):
            settings["layers"] = [one.headline_layer for one in (store, *others)]
        if missing := declared.unmet_need(store, settings):
            raise StoreError(missing)
        resolved = declared.resolved(store, settings)
        if missing := declared.unmet_need(store.at(cast(int, resolved.layer)), settings):
            raise StoreError(missing)
        further = tuple((one.path, one.name) for one in others)
        return cls(store.path, store.name, read, resolved, Bank.at(results), device, further)

    @property
    def read(self) -> Read:
        return read_named(self.read_name)

    @property
    def task(self) -> Task:
        return Task(self.read, self.settings)

    def study(self, progress: Progress = no_progress) -> Study:
        """Opens the store afresh, since it may have been edited."""
        store, *others = (
            Store(path, name, attachments.paths_for(path, self.bank.root))
            for path, name in ((self.store_path, self.store_name), *self.others)
        )
        return Study(store, self.settings, self.bank, self.device, progress, others=tuple(others))

    def estimated_seconds(self) -> float | None:
        """Roughly how long two CPU cores would take, for the reads that can be slow."""
        return self.read.seconds(self.study()) if self.read.seconds else None

    def find(self) -> xr.Dataset | None:
        found = self.read.find(self.study())
        return None if found is None else Result.of(found)

    def compute(self, progress: Progress = no_progress) -> xr.Dataset:
        return Result.of(self.read(self.study(progress)))


def compute(
    store: StoreLike,
    read: str,
    *,
    device: str = "auto",
    results: BankLike = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> xr.Dataset:
    """Compute a read of a store and bank its result, or return the one that is already banked.

    Parameters
    ----------
    store
        The path or URL of a zarr store, "demo", "planted", an open `data.Store`, or an
        `xarray.Dataset` in the store format. It is known by its content, not by its name.
    read
        The name of a read, such as "maps". `core.catalog()` has them all.
    device
        "auto" (a GPU if there is one), "cpu", "cuda" or "cuda:N".
    results
        The folder to bank in: by default `EPS_RESULTS`, else the user's data folder.
        `data.results.bank.Bank.in_memory()` writes nothing.
    progress
        Called with (step, fraction done).
    **settings
        Those below, and the read's own, which
        `core.catalog()[read].settings.model_fields` lists.

    Other Parameters
    ----------------
    layer
        A block, counted from 0. By default the store's headline layer. "all" gives the result
        a dimension `layer`.
    folds
        What is held out: "prefix" (the default), "query", "both", or the name of a row
        variable that holds a given split.
    n_folds
        2 to 50, by default 6.
    penalty
        "chosen" on the training rows, or ridge's alpha on z-scored inputs.
    target
        "answer", another `answer_<name>` of the store, or "mean_draws".
    basis
        "ambient", or k to keep only the top k components of the training answers.
    filter
        (variable, operator, values), or a list of such, all of which a row must meet.
    group_by
        "content" (equal prefixes or queries are one group), "similar", "screened" or "id".
    seed
        Seeds the folds, the nulls and any training. By default 0.
    quick
        Less effort, for a first look.
    arms
        Of per-arm reads: some of "context", "prefix_end", "bare_query" and "query_averaged".
    draws
        Of reads with a null or an interval: draws of each null, by default 199.
    map
        Of reads of predictions: "ridge", another rung, or an imported map's name.
    operator
        Of Q4 and Q5: "fitted", or the name of an imported ridge map.

    Returns
    -------
    xarray.Dataset
        A dataset in memory. Each variable has a `long_name` and a `description`, `certified` is
        false where a gate withholds the claim, and the attributes say how it was made.
        `core.gates_of` gives its gates.

    Raises
    ------
    data.Refusal
        If a setting is not valid, or the store cannot answer the read.

    Examples
    --------
    >>> result = core.compute("demo", "maps", arms=["context"], folds="query")
    >>> result["r2"].sel(arm="context").item()
    """
    if str(settings.get("layer")) == ALL_LAYERS:
        options = {"device": device, "results": results, **settings}
        requests = _at_every_layer(store, read, options)
        return stacked_by_layer({layer: one.compute(progress) for layer, one in requests.items()})
    return Request.of(store, read, device=device, results=results, **settings).compute(progress)


def find(
    store: StoreLike, read: str, *, results: BankLike = None, **settings: Any
) -> xr.Dataset | None:
    """Return the banked result of a read. Computes nothing, and reads no activation from disk.

    Parameters
    ----------
    store, read, results, **settings
        As for `compute`.

    Returns
    -------
    xarray.Dataset
        The result, or None if there is none for the store as it is now. One that an older version
        made has its attribute `out_of_date` true, and `compute` would make it again.

    Examples
    --------
    >>> result = core.find("demo", "maps", folds="query")
    >>> result is not None and not result.attrs["out_of_date"]
    """
    if str(settings.get("layer")) == ALL_LAYERS:
        requests = _at_every_layer(store, read, {"results": results, **settings})
        found = {layer: one for layer in requests if (one := requests[layer].find()) is not None}
        return stacked_by_layer(found) if len(found) == len(requests) else None
    return Request.of(store, read, results=results, **settings).find()


def _at_every_layer(store: StoreLike, read: str, options: dict[str, Any]) -> dict[int, Request]:
    """All are checked before any is computed."""

    def at(layer: int | None) -> Request:
        given: dict[str, Any] = options | {"layer": layer}
        return Request.of(store, read, **given)

    return {layer: at(layer) for layer in at(None).study().store.layers}
