"""A study: one store at one layer under one set of settings. All that a read is handed.

It only connects. States come from `loading`, rows and groups from `rows`, folds from `folds`, the
arms' inputs from `arms`, and each is made once through `memory`.
"""

from collections.abc import Callable, Collection, Generator, Hashable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import xxhash

from core.numerics.device import Device
from core.numerics.threads import side_by_side
from core.study import arms, folds, groups
from core.study.arms import Inputs
from core.study.folds import Split
from core.study.loading import Loader
from core.study.memory.memo import Memo
from core.study.overlap import Overlap
from core.study.rows import TABLE_STATES, Rows, select_rows, similar_groups, table_groups
from core.study.settings import ARMS, MEAN_DRAWS, STITCH, Settings
from core.study.states import States, most_parallel
from data import Refusal, Store, StoreError
from data.results.bank import Bank
from data.store.fingerprint import content_hash
from data.store.maps import card_of

T = TypeVar("T")
Item = TypeVar("Item")
S = TypeVar("S", bound=Settings, covariant=True)
Progress = Callable[[str, float], None]

# Up to this width all arithmetic is float64. Beyond it float32 is twice as fast, and the chosen
# penalty is kept above its rounding.
FLOAT64_WIDTH = 1024
# Past this share of rows with a near-duplicate in training, the unseen score gets folds of its own.
MOST_SCREENED = 0.1


def no_progress(label: str, fraction: float) -> None:
    """Report to nobody."""


@dataclass(frozen=True)
class Study(Generic[S]):
    """Loads each thing once, on first use, and shares it with the studies derived from it.

    Annotate a read's study as `Study[ItsSettings]`, and mypy checks its use of them.
    """

    store: Store
    settings: S  # of the running step, with its layer filled in
    bank: Bank
    device_name: str = "auto"
    progress: Progress = no_progress
    label: str = ""
    declared: frozenset[str] | None = None  # the variables in the running step's key
    others: tuple[Store, ...] = ()  # the further stores of a read that compares several
    given: Split | None = None  # folds that the settings do not describe
    _memo: Memo = field(default_factory=Memo, repr=False)

    def __post_init__(self) -> None:
        if self.settings.layer is not None:
            object.__setattr__(self, "store", self.store.at(self.settings.layer))

    def having(self, **settings: Any) -> Self:
        """The same study under other settings."""
        return replace(self, settings=self.settings.model_copy(update=settings))

    def under(self, split: Split) -> Self:
        """The same study under folds that its settings do not describe. They enter every key."""
        return replace(self, given=split)

    def of_store(self, store: Store) -> Self:
        """The same settings on one of `others`, with a memory of its own."""
        memo = self.remember(("memo", id(store)), Memo)
        return replace(self, store=store, others=(), given=None, _memo=memo)

    def unseen(self, arm: str) -> Self:
        """The same study under folds that hold out the arm's own input, near-duplicates and all."""
        own = self.having(folds=arms.unseen_folds(self.store, arm), group_by="content")
        if all(np.array_equal(own.similar(unit), codes) for unit, codes in own.units.items()):
            return own
        if own.settings.folds == "prefix" and own.can_split:
            # These are the default folds, whose fits serve again if few rows must be left out.
            twinned = folds.seen_in_training(own._folds, own.similar("prefix"))
            screened = own.having(group_by="screened")
            if twinned.mean() <= MOST_SCREENED and screened.can_split:
                return screened
        return own.having(group_by="similar")

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, once for this key, which must name every setting that the value depends on."""
        return self._memo(key, make)

    def each(self, items: Collection[T]) -> Iterator[T]:
        """Iterate, and report progress. A cancelled job stops at the next item."""
        for done, item in enumerate(items):
            self.progress(self.label, done / len(items))
            yield item

    def map(
        self, function: Callable[[Item], T], items: Collection[Item], on_host: bool = False
    ) -> Generator[T, None, None]:
        """`each`, through a function that runs for several items at once where the store is large
        enough to gain by it. Call its shared fits first, or they get only a share of the cores.

        A GPU takes one item at a time, unless most of the function's work is `on_host`.
        """
        device = replace(self.device, name="cpu") if on_host else self.device
        most = min(len(items), most_parallel((self.store.n_rows, self.store.dim), device))
        with closing(side_by_side(function, items, most)) as values:
            yield from (next(values) for _ in self.each(items))

    def hash_of(self, name: str, hashing: Callable[..., Any] = content_hash) -> Any:
        """The content hash of a variable at this layer."""
        return self.remember(
            ("hash", name, self.layer, hashing),
            lambda: hashing(self.store, name, self.layer, self.bank),
        )

    def rng(self, *purpose: object) -> np.random.Generator:
        """A generator that depends on the seed and on its purpose, and on nothing else."""
        name = xxhash.xxh3_64_intdigest(" ".join(map(str, purpose)).encode())
        return np.random.default_rng([self.settings.seed, name])

    @property
    def layer(self) -> int:
        return cast(int, self.settings.layer)

    @property
    def device(self) -> Device:
        device = self.remember("device", lambda: Device.named(self.device_name))
        wide = self.store.dim > FLOAT64_WIDTH and self.settings.penalty == "chosen"
        return device.at("float32") if wide and not device.uses_tf32 else device

    @property
    def owner(self) -> Hashable:
        """Whose states and fits these are, among those that the process keeps."""
        return self.bank, self.hash_of("context"), self.device_name

    @property
    def loader(self) -> Loader:
        pulse, memo = partial(self.progress, self.label, 0.0), self._memo
        return Loader(
            self.store, self.layer, self.bank, self.device, memo, self.owner, self.hash_of, pulse
        )

    @property
    def arms(self) -> tuple[str, ...]:
        """The chosen arms that the store can supply."""
        return arms.available(self.store, getattr(self.settings, "arms", ARMS))

    def load(self, name: str) -> np.ndarray:
        """A whole variable beyond the arms and the target, such as `draws`, at this layer."""
        if self.declared is not None and name not in self.declared:
            raise RuntimeError(f"{self.label} uses '{name}' and must declare it, or go stale")
        if self.store.is_state(name):
            return self.store.states(name, self.layer)
        return self.store.column(name)

    @property
    def traits(self) -> tuple[np.ndarray, np.ndarray]:
        """The traits' names, and their unit directions as the columns of a float64 (d, t) array."""
        if "traits" not in self.store:
            return np.empty(0, object), np.empty((self.store.dim, 0))
        directions = self.load("traits").astype(np.float64).T
        return self.store.labels("trait"), directions / np.linalg.norm(directions, axis=0)

    @property
    def contexts(self) -> States:
        return self.loader.states("context")

    @property
    def answers(self) -> States:
        return self.loader.states(self.settings.target)

    def table(self, values: np.ndarray) -> States:
        """Any (m, d) host array, as centred states on this study's device."""
        return self.loader.table([values], *values.shape)

    @property
    def rows(self) -> Rows:
        def select() -> Rows:
            tables = [table for table in TABLE_STATES if f"{table}_id" in self.store]
            known = {table: self.groups(table, self.settings.group_by) for table in tables}
            return select_rows(self.loader, self.settings, known)

        return self.remember(("rows", *self._row_settings), select)

    def groups(self, table: str, group_by: str) -> np.ndarray:
        """Each store row's `prefix` or `query` group: by `id`, or else by content."""
        by_content = group_by != "id"
        return self.remember(
            ("groups", table, self.layer, by_content),
            lambda: table_groups(self.loader, table, by_content),
        )

    def similar(self, unit: str) -> np.ndarray:
        """Each store row's `prefix` or `query` group, with near-duplicates as one."""

        def make() -> np.ndarray:
            codes = self.having(group_by="content").rows.groups(unit)
            found = similar_groups(self.loader, unit, codes)
            if f"{unit}_id" in self.store or "query_id" not in self.store:
                return found
            return groups.least_in(groups.merged_codes(found, self.similar("query")), codes)

        return self.remember(("similar", unit, self.layer, self.settings.target), make)

    @property
    def units(self) -> dict[str, np.ndarray]:
        """The kinds of group that the folds hold out, each with its code per store row."""
        if self.given is not None or self.settings.folds not in folds.HELD_OUT:
            return self.split.units
        codes_of = self.similar if self.settings.minds_near_duplicates else self.rows.groups
        return {unit: codes_of(unit) for unit in folds.HELD_OUT[self.settings.folds]}

    @property
    def split(self) -> Split:
        """The folds. With an imported map, they score only the rows that are new to it."""
        return self.overlap.new_split if self.settings.imported_map else self._folds

    @property
    def overlap(self) -> Overlap:
        """Of the scored rows with the training rows of the imported map that the settings name."""
        name, split = cast(str, self.settings.imported_map), self._folds

        def make() -> Overlap:
            near = self.settings.minds_near_duplicates
            codes_of = self.similar if near else self.having(group_by="content").rows.groups
            met = card_of(self.store, name).seen(self.store)
            return Overlap.of(split, {unit: codes_of(unit) for unit in split.units}, met)

        return self.remember(("overlap", name, split.digest), make)

    @property
    def _folds(self) -> Split:
        if self.given is not None:
            return self.given
        scheme, n_folds = self.settings.folds, self.settings.n_folds

        def make() -> Split:
            if self.settings.group_by == "screened":
                split = self.having(group_by="content")._folds
                return split.screened({unit: self.similar(unit) for unit in split.units})
            if scheme in folds.HELD_OUT:
                split = folds.grouped_split(self.rows.fit, self.units, n_folds, self.rng("folds"))
            else:
                split = folds.given_split(self.rows, self.store.row_values(scheme), scheme)
            return split if self.scorable is None else split.scoring_only(self.scorable)

        own = scheme, n_folds, self.settings.seed, self.settings.group_by
        return self.remember(("split", *own, *self._row_settings), make)

    @property
    def scorable(self) -> np.ndarray | None:
        """A mask of the store rows that have the target, unless all do."""
        if self.settings.target != MEAN_DRAWS:
            return None
        return np.isin(np.arange(self.store.n_rows), self.store.column("drawn_row"))

    @property
    def can_split(self) -> bool:
        """Whether there are groups enough for these folds."""
        _ = self.rows  # a fault in the rows is not a want of groups
        try:
            return bool(self.split)
        except Refusal as refusal:
            if type(refusal) is not Refusal:
                raise
            return False

    @property
    def whole(self) -> Split:
        """One fold that trains on all fit rows and scores the `eval_only` rows."""
        apart, scorable = self.rows.eval_only, self.scorable
        scored = apart if scorable is None else apart[scorable[apart]]
        return Split((self.rows.fit,), (scored,), self.units)

    def inputs(self, arm: str) -> Inputs:
        """An arm's input, for every store row."""

        def make() -> Inputs:
            if missing := [name for name in arms.NEEDS[arm] if name not in self.store]:
                name = self.store.name
                raise StoreError(f"{name} has no '{missing[0]}', which the {arm} arm needs.")
            if arm == "context":
                return arms.context_inputs(self.loader, self.rows)
            if arm == STITCH:
                return arms.stitched(self.inputs("prefix_end"), self.inputs("bare_query"))
            if arm == "query_averaged":
                return self.mean_contexts(self.rows.prefix)
            return arms.entry_inputs(self.loader, "prefix" if arm == "prefix_end" else "query")

        return self.remember(("inputs", arm, self.device, *self._row_settings), make)

    def mean_contexts(self, codes: np.ndarray, given: np.ndarray | None = None) -> Inputs:
        """Each row's input is the mean context of the fit rows of its code, or `given` code."""
        return arms.mean_context_inputs(self.loader, self.rows, codes, given)

    @property
    def _row_settings(self) -> tuple[Hashable, ...]:
        settings = self.settings
        return settings.layer, settings.target, settings.filter, settings.group_by == "id"
