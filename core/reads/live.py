"""What the reads that load the store's language model share. Importing this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import xarray as xr
from pydantic import Field

from core.model.source import ModelSource, in_full
from core.reads import catalog
from core.study.gate import Gate
from core.study.settings import Settings
from core.study.steps import Read
from core.study.study import Study
from data import Store

if TYPE_CHECKING:
    from core.model.matching import Match

UNCHECKED_MODEL = Gate(
    "Same model",
    "caution",
    None,
    "The store has no prompts by which to check that this is its model. Add 'prefix_text' and "
    "'query_text'.",
    finding="The model cannot be checked",
)


class ModelSettings(Settings):
    """Like the device, these say only where the model is, and are no part of a result's key."""

    model: str | None = Field(
        None,
        exclude=True,
        title="Model",
        description="The hub name or folder of the store's model, if not the one that it records.",
    )
    device_map: str | None = Field(
        None,
        pattern="^(auto|balanced|balanced_low_0|sequential)$",
        exclude=True,
        title="Device map",
        description="Spreads a model that one GPU cannot hold over all of them.",
    )


@dataclass(frozen=True, kw_only=True)
class ModelRead(Read):
    """`completes` names the model-free reads whose cards this one's stand beside."""

    needs_model: bool = True
    completes: tuple[str, ...] = ()

    def load(self, study: Study, key: str) -> xr.Dataset | None:
        """A result that another model gave is replaced."""
        result, asked = super().load(study, key), getattr(study.settings, "model", None)
        if result is None or asked is None:
            return result
        made_by = result.attrs["model"], result.attrs.get("adapter")
        return result if in_full(asked) in made_by else None


def model_read(name: str, **declaration: Any) -> Any:
    declaration["uses"] = (*declaration.get("uses", ()), *declaration.get("needs", ()))
    return lambda function: ModelRead(name=name, function=function, **declaration)


def companions(reads: Sequence[Read], store: Store) -> list[Read]:
    """The reads that complete these, where running them would download nothing more."""
    named = {read.name for read in reads}
    wanted: list[Read] = [
        read
        for read in catalog().values()
        if isinstance(read, ModelRead) and read.name not in named and named & set(read.completes)
    ]
    loaded = any(read.needs_model for read in reads)
    return wanted if wanted and (loaded or ModelSource.is_at_hand(store)) else []


def model_of(study: Study) -> tuple["Match", Gate]:
    """The store's model, and how well it reproduces the store. An unrelated one is refused."""
    source = ModelSource.of(study.store, study.settings.model)

    from core.model.matching import matched_to_store
    from core.model.stored import load_for

    model = load_for(study.store, source, study.device_name, study.settings.device_map)
    rows = study.rng("checked rows").permutation(study.rows.fit)
    match = matched_to_store(model, study.store, study.layer, rows)
    return match, _same_model(match)


def _same_model(match: "Match") -> Gate:
    name = UNCHECKED_MODEL.name
    if match.error is None:
        return UNCHECKED_MODEL
    if match.problem:
        return Gate(
            name, "caution", match.error, match.problem, finding="The model's states differ"
        )
    sentence = (
        f"Run again, the model gives the store's contexts to {match.error:.2g} of their spread."
    )
    return Gate(name, "pass", match.error, sentence)
