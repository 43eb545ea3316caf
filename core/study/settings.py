"""The typed settings of reads. Forms, URLs and the command line all parse into these."""

import json
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, get_args

import numpy as np
import pydantic
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from data import Refusal, Store
from data.store.maps import MapCard, maps_of

Arm = Literal["context", "prefix_end", "bare_query", "query_averaged"]
ARMS: tuple[Arm, ...] = get_args(Arm)
STITCH = "stitch"
RUNGS = ("identity", "knn", "ridge", "rff", "nystrom", "mlp")
FITTED = "fitted"
DEFAULT_DRAWS = 199
QUICK_DRAWS = 39
MEAN_DRAWS = "mean_draws"


def targets_of(store: Store) -> list[str]:
    """What the `target` setting may be."""
    return [*store.targets, *[MEAN_DRAWS] * ("draws" in store)]


def variables_of(state: str) -> tuple[str, ...]:
    """The store variables that a state or a target is made from. The first has its precision."""
    return ("draws", "drawn_row", "answer") if state == MEAN_DRAWS else (state,)


class RowFilter(NamedTuple):
    """Keep the rows whose `variable` stands in this relation to `values`. Data, never code."""

    variable: str
    operator: Literal["in", "not in", "==", "!=", "<", "<=", ">", ">="]
    values: tuple[str, ...]


class Settings(BaseModel):
    """What every read takes, and all that a shared fit may depend on."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    own_arms: ClassVar[tuple[str, ...]] = ARMS  # of a step that has no setting `arms`

    layer: int | None = Field(None, title="Layer", description="By default the headline layer.")
    folds: str = Field(
        "prefix",
        title="Hold out",
        description="prefix, query, both, or a row variable that holds a given split.",
    )
    n_folds: int = Field(6, ge=2, le=50, title="Folds", description="How many folds.")
    penalty: Literal["chosen"] | Annotated[float, Field(gt=0)] = Field(
        "chosen",
        title="Penalty",
        description="Ridge penalty: chosen on training rows, or a number.",
    )
    target: str = Field(
        "answer",
        title="Target",
        description="The answer pooling to predict, or mean_draws: each drawn row's mean answer.",
    )
    basis: Literal["ambient"] | Annotated[int, Field(ge=1)] = Field(
        "ambient",
        title="Basis",
        description="ambient, or how many top answer components of the training rows to keep.",
    )
    filter: tuple[RowFilter, ...] = Field(
        (),
        max_length=20,
        title="Row filter",
        description="(variable, operator, values) triples, all of which a row must meet.",
    )
    group_by: Literal["content", "similar", "screened", "id"] = Field(
        "content",
        title="Group by",
        description="content holds equal prefixes or queries out together, similar near-duplicates "
        "too, and id neither. screened has content's folds, and scores no row that has a "
        "near-duplicate in training.",
    )
    seed: int = Field(0, ge=0, lt=2**32, title="Seed", description="Seeds folds, nulls and models.")
    quick: bool = Field(False, title="Quick", description="Less effort: for a look, not a paper.")

    @property
    def minds_near_duplicates(self) -> bool:
        return self.group_by in ("similar", "screened")

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Validate a user's values, which may all be text."""
        plain = {
            key: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            for key, value in values.items()
        }
        try:
            return cls(**plain)
        except pydantic.ValidationError as invalid:
            name = str(invalid.errors()[0]["loc"][0])
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise Refusal(f"There is no setting {name!r}. Choose from: {known}.") from None
            faults = dict.fromkeys(e["msg"] for e in invalid.errors() if e["loc"][0] == name)
            raise Refusal(f"{name} cannot be {values[name]!r}: {', or '.join(faults)}.") from None

    @property
    def imported_map(self) -> str | None:
        """The imported map that `map` or `operator` names, where these settings have either."""
        chosen = (getattr(self, setting, FITTED) for setting in ("map", "operator"))
        return next((name for name in chosen if name not in (FITTED, *RUNGS)), None)

    @property
    def imported_maps(self) -> tuple[str, ...]:
        """All the imported maps whose content belongs in a key."""
        return (self.imported_map,) if self.imported_map else ()

    def fitted_to(self, store: Store) -> Self:
        """These settings, with their imported maps checked against the store."""
        return self

    def _narrowed(self, card: MapCard) -> Self:
        """With only the arms that an imported map has at this layer."""
        if self.layer not in card.layers:
            layers = ", ".join(map(str, card.layers))
            raise Refusal(
                f"The map '{card.name}' was fitted at layer {layers}, not {self.layer}. "
                "Choose that layer, or another map."
            )
        own, wanted = card.arms_at(self.layer), getattr(self, "arms", self.own_arms)
        if not (arms := tuple(arm for arm in wanted if arm in own)):
            raise Refusal(
                f"The map '{card.name}' reads {' and '.join(own)}, not {' or '.join(wanted)}. "
                "Choose another map."
            )
        return self.model_copy(update={"arms": arms}) if hasattr(self, "arms") else self

    @field_validator(
        "arms", "imported", "layers", "pools", "rungs", mode="before", check_fields=False
    )
    @classmethod
    def _listed(cls, given: Any) -> Any:
        """Text with commas between the entries."""
        if not isinstance(given, str):
            return given
        return [entry.strip() for entry in given.split(",") if entry.strip()]

    @field_validator("filter", mode="before")
    @classmethod
    def _triples(cls, given: Any) -> Any:
        """One triple or several, as sequences or as JSON, with one value or several."""
        triples = json.loads(given or "[]") if isinstance(given, str) else given or []
        if not isinstance(triples, list | tuple):
            raise ValueError("give a list of (variable, operator, values)")
        if triples and isinstance(triples[0], str):
            triples = [triples]
        if not all(isinstance(triple, list | tuple) and len(triple) == 3 for triple in triples):
            raise ValueError("each filter is (variable, operator, values)")
        return [
            (variable, operator, sorted(map(str, np.ravel(np.array(values, object)))))
            for variable, operator, values in triples
        ]


class ArmSettings(Settings):
    """For reads that treat each arm apart."""

    arms: tuple[Arm, ...] = Field(
        ARMS, min_length=1, title="Arms", description="Those that the store lacks are left out."
    )


class DrawSettings(Settings):
    """For reads with a null or an interval."""

    draws: int = Field(
        DEFAULT_DRAWS,
        ge=19,
        le=9999,
        title="Draws",
        description="Draws of each null. Intervals take five times as many resamples.",
    )

    @model_validator(mode="after")
    def _fewer_when_quick(self) -> Self:
        if self.quick and self.draws == DEFAULT_DRAWS:
            object.__setattr__(self, "draws", QUICK_DRAWS)
        return self


class ArmDrawSettings(ArmSettings, DrawSettings):
    """For per-arm reads with a null or an interval."""


class RungSettings(Settings):
    """For steps that rest on the nonlinear rungs."""

    mlp_width: Literal["auto"] | Annotated[int, Field(ge=2, le=2**15)] = Field(
        "auto",
        title="MLP width",
        description="Hidden units of the MLP: auto follows the rows and the device.",
    )
    landmarks: Literal["auto"] | Annotated[int, Field(ge=2, le=2**17)] = Field(
        "auto",
        title="Landmarks",
        description="Of the kernel rung, which is exact if they cover its training inputs.",
    )


class ChosenMap(RungSettings):
    """For reads of one map's predictions."""

    map: str = Field(
        "ridge",
        title="Map",
        description="Whose predictions to read: a rung of the ladder, or an imported map's name.",
    )

    def fitted_to(self, store: Store) -> Self:
        checked = super().fitted_to(store)
        if self.map in RUNGS:
            return checked
        return checked._narrowed(chosen_card("map", self.map, RUNGS, maps_of(store)))


class MapSettings(ArmDrawSettings, ChosenMap):
    """For per-arm reads of held-out predictions, which any rung of the ladder can supply."""


class ChosenOperator(Settings):
    """For reads and shared fits of an operator."""

    operator: str = Field(
        FITTED,
        title="Operator",
        description="fitted: ridge on all fit rows. Or the name of an imported ridge map.",
    )

    def fitted_to(self, store: Store) -> Self:
        checked = super().fitted_to(store)
        if self.operator == FITTED:
            return checked
        linear = {name: card for name, card in maps_of(store).items() if card.kind == "ridge"}
        card = chosen_card("operator", self.operator, (FITTED,), linear)
        if self.basis != "ambient":
            raise Refusal("An imported operator is studied whole. Set basis to ambient.")
        return checked._narrowed(card)


class OperatorSettings(ArmDrawSettings, ChosenOperator):
    """For per-arm reads of an operator with a null or an interval."""


def chosen_card(
    setting: str, name: str, built_in: tuple[str, ...], cards: dict[str, MapCard]
) -> MapCard:
    if name not in cards:
        raise Refusal(
            f"{setting} cannot be {name!r:.80}. Choose from: {', '.join([*built_in, *cards])}; "
            "`eps import map` adds more."
        )
    return cards[name]
