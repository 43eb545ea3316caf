"""The two kinds of work, each declared once: shared fits, which are cached, and reads, which are
banked. Calling either returns its stored value, or computes and stores it under a lock."""

import importlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from core.numerics.device import Array
from core.numerics.threads import within_cpu_quota
from core.study import arms
from core.study.folds import HELD_OUT
from core.study.gate import ABSENT_CHUNKS, Gate, certified, drawn_row_gates, effort
from core.study.memory.fit_arrays import FitArrays, writing_behind
from core.study.memory.kept import KEPT
from core.study.memory.memo import Versions, note_steps, recording_steps
from core.study.provenance import (
    DECLARED,
    absent_chunk_gates,
    are_current,
    is_older,
    known_hash,
    same_request,
)
from core.study.rows import GROUP_VARIABLES
from core.study.settings import Settings, targets_of, variables_of
from core.study.states import working_on
from core.study.study import Study
from data import Refusal, Store, StoreError
from data.store.fingerprint import content_hash, digest
from data.store.maps import variable_of

# Raise this when a change to the protocol or the numerics changes any number.
ENGINE_VERSION = 2

# What rows, groups and arms are made from, and so part of every key.
PROTOCOL_VARIABLES = (*GROUP_VARIABLES, "eval_only")
TRAITS = ("traits", "trait")
DRAWS = ("draws", "drawn_row")

S = TypeVar("S", bound=Settings)
Pieces = Iterator[tuple[str, Array]]
Findings = tuple[xr.Dataset, list[Gate]]


class Output(NamedTuple):
    """One variable of a result. `long_name` is short enough to label an axis."""

    long_name: str
    description: str


@dataclass(frozen=True)
class Task:
    """One step under one set of settings: the unit that a cluster runs."""

    step: "Step"
    settings: Settings
    arguments: tuple[Any, ...] = ()

    @property
    def label(self) -> str:
        return " · ".join([self.step.name, *map(str, self.arguments)])

    def study(self, base: Study) -> Study:
        return replace(base, settings=self.settings, label=self.label)

    def inputs(self, base: Study, hash_of: Callable[..., Any] = content_hash) -> dict[str, Any]:
        """The content hash of each variable that this task uses. An argument may name a map."""
        named = [row_filter.variable for row_filter in self.settings.filter]
        named += [] if self.settings.folds in HELD_OUT else [self.settings.folds]
        named += [variable_of(str(one)) for one in (*self.settings.imported_maps, *self.arguments)]
        used = {*PROTOCOL_VARIABLES, *variables_of(self.settings.target), *named, *self.step.uses}
        study = self.study(base)
        found = {name: study.hash_of(name, hash_of) for name in sorted(used) if name in study.store}
        found |= {} if base.given is None else {"given split": base.given.digest}
        return found | (self.step.also_keyed(study, hash_of) if self.step.also_keyed else {})

    def key(self, inputs: dict[str, str]) -> str:
        settings = self.settings.model_dump(mode="json")
        parts = [settings, self.arguments, inputs, self.step.versions_in_key]
        return f"{self.step.name.replace(' ', '-')}-{digest(parts)}"

    def stored(self, base: Study) -> Any:
        """The up-to-date value, or None."""
        return self.step.load(self.study(base), self.key(self.inputs(base)))

    def run(self, base: Study) -> Any:
        """The stored value, or else a new one."""
        if base.declared is not None and (extra := set(self.step.uses) - base.declared):
            raise RuntimeError(f"{base.label} must declare {sorted(extra)}, as {self.label} does")
        inputs, key = self._keyed(base)

        def make() -> Any:
            study = replace(self.study(base), declared=frozenset([*inputs, *self.step.uses]))
            base.progress(self.label, 0.0)
            budget = working_on(study.device, KEPT.bytes_of(study.owner))
            with budget, within_cpu_quota(), recording_steps() as steps:
                steps[self.step.name] = self.step.version
                value = self.step.make(study, self, key, inputs, steps)
            base.progress(self.label, 1.0)
            return value

        with KEPT.during_task(), writing_behind():
            value = base.bank.once(key, partial(self.step.load, self.study(base), key), make)
        note_steps(self.step.steps_behind(value))
        return value

    def _keyed(self, base: Study) -> tuple[dict[str, Any], str]:
        def make() -> tuple[dict[str, Any], str]:
            return (inputs := self.inputs(base)), self.key(inputs)

        step, elsewhere = self.step, (base.given and base.given.digest, *map(id, base.others))
        name = step.function, step.version, step.uses, repr(self.arguments), _spelt(self.settings)
        return base.remember(("key", *name, *elsewhere), make)

    def missing(self, base: Study) -> dict[str, tuple["Task", tuple[str, ...]]]:
        """By key, it and the tasks beneath it that the bank lacks, each with the keys of those that
        must run first and after them. A fit that is cheap to make again is left to its caller."""
        found: dict[str, tuple[Task, tuple[str, ...]]] = {}

        def visit(task: Task) -> tuple[str, ...]:
            study, key = task.study(base), task._keyed(base)[1]
            if key not in found and task.step.load(study, key) is None:
                needed = task.step.builds_on(study, *task.arguments)
                after = tuple(dict.fromkeys(one for other in needed for one in visit(other)))
                if not task.step.is_stored(study):
                    return after
                found[key] = task, after
            return (key,) * (key in found)

        visit(self)
        return found


def _spelt(settings: Settings) -> str:
    return repr(vars(settings))


def nothing(study: Study, *arguments: Any) -> Iterable[Task]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Step:
    """`uses` lists the variables that it loads beyond the protocol's, where the store has them.

    `builds_on` lists the tasks that it will call, so that a cluster can run them first and apart.
    It must fit nothing.

    `also_keyed(study, hash_of)` gives further entries of its key, such as the hashes of other
    layers or stores. A value of None means that something has not been hashed yet.
    """

    name: str
    function: Callable[..., Any]
    version: int = 1
    uses: tuple[str, ...] = ()
    builds_on: Callable[..., Iterable[Task]] = nothing
    settings: type[Settings] = Settings
    also_keyed: Callable[[Study, Callable[..., Any]], dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        DECLARED.setdefault(self.name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared_at, (self.function.__module__, self.function.__name__)

    def task(self, study: Study, *arguments: Any) -> Task:
        """This step under those of the study's settings that it takes."""

        def resolved() -> Settings:
            own = self.settings.model_fields
            return self.resolved(
                study.store, {key: one for key, one in study.settings if key in own}
            )

        key = "settings", self.settings, _spelt(study.settings)
        return Task(self, study.remember(key, resolved), arguments)

    def resolved(self, store: Store, values: dict[str, Any]) -> Settings:
        """Settings checked against the store, with one spelling for each meaning."""
        settings = self.settings.parse(values)
        filled: dict[str, Any] = {}
        filled["layer"] = store.headline_layer if settings.layer is None else settings.layer
        store.layer_index(filled["layer"])
        if settings.target not in (targets := targets_of(store.at(filled["layer"]))):
            raise StoreError(f"{store.name} has no target {settings.target!r}. It has: {targets}.")
        if settings.folds not in [*HELD_OUT, *store.row_variables]:
            raise Refusal(
                f"folds cannot be {settings.folds!r}. Choose prefix, query, both, or a variable "
                f"of the rows: {', '.join(store.row_variables) or 'this store has none'}."
            )
        if "arms" in self.settings.model_fields:
            wanted = dict(settings)["arms"]
            filled["arms"] = arms.available(store, wanted)
            if not filled["arms"]:
                needed = " and ".join(f"'{name}'" for name in arms.NEEDS[wanted[0]])
                raise StoreError(f"The {wanted[0]} arm needs {needed}. Add that to {store.name}.")
        return settings.model_copy(update=filled).fitted_to(store)

    @property
    def versions_in_key(self) -> list[int]:
        raise NotImplementedError

    def load(self, study: Study, key: str) -> Any:
        raise NotImplementedError

    def make(
        self, study: Study, task: Task, key: str, inputs: dict[str, str], steps: Versions
    ) -> Any:
        """Compute and store the value. `steps` gains the versions of the steps that it calls."""
        raise NotImplementedError

    def steps_behind(self, value: Any) -> Versions:
        """The versions of the steps that a value was made by, this one among them."""
        raise NotImplementedError

    def is_stored(self, study: Study) -> bool:
        return True


def _declared_at(module: str, name: str) -> Step:
    return getattr(importlib.import_module(module), name)


@dataclass(frozen=True, kw_only=True)
class SharedFit(Step):
    """A function that yields (name, array) pieces. They come back joined, by name.

    `dear(study)` says whether the fit takes longer to make again than to write and read. If not, it
    reaches the cache only when it is too large for memory. A fit that is `of_training_rows` is the
    same whichever of a fold's held-out rows are scored.
    """

    dear: Callable[[Study], bool] = lambda study: True
    of_training_rows: bool = False

    def task(self, study: Study, *arguments: Any) -> Task:
        if self.of_training_rows and study.settings.group_by == "screened":
            study = study.having(group_by="content")
        return super().task(study, *arguments)

    def __call__(self, study: Study, *arguments: Any) -> FitArrays:
        return self.task(study, *arguments).run(study)

    @property
    def versions_in_key(self) -> list[int]:
        return [self.version, ENGINE_VERSION]

    def load(self, study: Study, key: str) -> FitArrays | None:
        fit = KEPT.get(study.owner, key)
        if fit is None and (cached := study.bank.load_arrays(key)) is not None:
            fit = FitArrays.from_cache(cached)
            KEPT.put(study.owner, key, fit, fit.nbytes)
        return fit if fit is not None and _are_current(self, fit.steps) else None

    def make(
        self, study: Study, task: Task, key: str, inputs: dict[str, str], steps: Versions
    ) -> FitArrays:
        save = partial(study.bank.save_arrays, key, owner=inputs["context"])
        pieces = self.function(study, *task.arguments)
        fit = FitArrays.gathered(pieces, steps, save, self.is_stored(study))
        KEPT.put(study.owner, key, fit, fit.nbytes)
        return fit

    def steps_behind(self, value: FitArrays) -> Versions:
        return value.steps

    def is_stored(self, study: Study) -> bool:
        return self.dear(study)


def _are_current(step: Step, versions: Versions) -> bool:
    beneath = {name: version for name, version in versions.items() if name != step.name}
    return versions.get(step.name) == step.version and are_current(beneath)


@dataclass(frozen=True, kw_only=True)
class Read(Step):
    """A function from a study to (dataset, gates).

    `question` is its folder, one of `core.reads.QUESTIONS`, and `asks` is what it asks in plain
    words. `needs` are the variables without which it cannot run. `seconds` estimates its time on
    two CPU cores from the store's sizes alone, for reads that may be slow. A read that
    `needs_model` loads a language model, and runs only where a command or a script names it.
    One that `takes_others` compares its store with further ones, `Study.others`, at `layers`.
    `outputs` describes each variable of its result; `x_interval` is described by way of `x`.
    """

    question: str
    asks: str
    outputs: Mapping[str, Output] = field(default_factory=dict, compare=False)
    needs: tuple[str, ...] = ()
    lacking: Callable[[Store], str | None] | None = None  # for needs that are no plain list
    lacking_unless: str = ""  # a setting that names what `lacking` would look for
    needs_model: bool = False
    takes_others: bool = False
    seconds: Callable[[Study], float] | None = None

    def __call__(self, study: Study) -> xr.Dataset:
        if unmet := self.unmet_need(study.store, dict(study.settings)):
            raise StoreError(unmet)
        return self.task(study).run(study)

    def unmet_need(self, store: Store, settings: Mapping[str, Any] | None = None) -> str | None:
        """Why the store cannot answer this read, under any `settings` given; None if it can."""
        if unusable := [store.unusable[name] for name in self.needs if name in store.unusable]:
            return unusable[0]
        if missing := [f"'{name}'" for name in self.needs if name not in store]:
            return f"{self.name} needs {' and '.join(missing)}. Add that to {store.name}."
        is_named = settings is not None and settings.get(self.lacking_unless)
        return self.lacking(store) if self.lacking and not is_named else None

    @property
    def versions_in_key(self) -> list[int]:
        return []  # an out-of-date result is still found, and shown as such

    def find(self, study: Study) -> xr.Dataset | None:
        """The banked result, up to date or not. Reads no activation of a user's store."""
        task = self.task(study)
        inputs = task.inputs(study, known_hash)
        found = None if None in inputs.values() else self._banked(study, task.key(inputs))
        return self._under_older_key(study, task, inputs) if found is None else found

    def _under_older_key(
        self, study: Study, task: Task, inputs: dict[str, str | None]
    ) -> xr.Dataset | None:
        """The result of a version that had other settings or used other variables. A setting that
        it lacked must now be at its default."""
        settings, versions = task.settings.model_dump(mode="json"), (self.version, ENGINE_VERSION)
        always = {*PROTOCOL_VARIABLES, *(name for name in self.uses if name not in study.store)}
        for key, made in study.bank.results_of(self.name):
            if is_older(made, versions, settings) and same_request(made, settings, inputs, always):
                shared = {name: settings[name] for name in settings.keys() & made["settings"]}
                at_defaults = self.resolved(study.store, shared) == task.settings
                if at_defaults and (result := self._banked(study, key)) is not None:
                    return result.assign_attrs(out_of_date=True)
        return None

    def load(self, study: Study, key: str) -> xr.Dataset | None:
        result = self._banked(study, key)
        return None if result is None or result.attrs["out_of_date"] else result

    def steps_behind(self, value: xr.Dataset) -> Versions:
        return value.attrs["steps"]

    def make(
        self, study: Study, task: Task, key: str, inputs: dict[str, str], steps: Versions
    ) -> xr.Dataset | None:
        started = time.perf_counter()
        result, gates = self.function(study)
        gates = [gate for gate in gates if gate.name != ABSENT_CHUNKS]
        gates += [*drawn_row_gates(study.settings, study.store), *effort(study.settings)]
        if "certified" not in result:
            result["certified"] = certified(result, gates)
        shown = [str(arm) for arm in np.atleast_1d(result.coords.get("arm", []))]
        result.attrs |= {
            "read": self.name,
            "read_version": self.version,
            "engine_version": ENGINE_VERSION,
            "steps": dict(sorted(steps.items())),
            "settings": study.settings.model_dump(mode="json"),
            "store": study.store.name,
            "store_fingerprint": digest(inputs),
            "inputs": inputs,
            "pooling": {arm: arms.pooling(study.store, arm) for arm in shown},
            "device": study.device.name,
            "seconds": round(time.perf_counter() - started, 3),
            "gates": [asdict(gate) for gate in gates],
        }
        study.bank.save_result(key, result)
        return self._banked(study, key)

    def _banked(self, study: Study, key: str) -> xr.Dataset | None:
        result = study.bank.load_result(key)
        if result is None or not self._is_current(result):
            shipped = study.bank.load_shipped(key)
            result = result if shipped is None else shipped
        if result is not None:
            attrs = result.attrs
            attrs["out_of_date"] = not self._is_current(result)
            attrs["gates"] += map(asdict, absent_chunk_gates(result, study.store))
            for name, variable in result.data_vars.items():
                if output := self.output(str(name)):
                    variable.attrs |= output._asdict()
        return result

    def _is_current(self, result: xr.Dataset) -> bool:
        attrs = result.attrs
        return attrs["engine_version"] == ENGINE_VERSION and _are_current(self, attrs["steps"])

    def output(self, name: str) -> Output | None:
        """The declaration of a variable of the result."""
        if name == "certified" and name not in self.outputs:
            return Output("Certified", "False where a failed gate withholds the claim")
        estimate = self.outputs.get(name.removesuffix("_interval"))
        if name in self.outputs or estimate is None:
            return self.outputs.get(name)
        return Output(f"{estimate.long_name}, 95% interval", "Its lower and upper bound")


def shared_fit(name: str, **declaration: Any) -> Callable[[Callable[..., Pieces]], SharedFit]:
    """Declare a `SharedFit`. Its name is unique among fits and reads."""
    return lambda function: SharedFit(name=name, function=function, **declaration)


def read(
    name: str,
    *,
    settings: type[S] = Settings,  # type: ignore[assignment]
    **declaration: Any,
) -> Callable[[Callable[[Study[S]], Findings]], Read]:
    """Declare a `Read` of a function that takes a `Study[settings]`."""
    uses = (*declaration.pop("uses", ()), *declaration.get("needs", ()))
    return lambda function: Read(
        name=name, function=function, uses=uses, settings=settings, **declaration
    )
