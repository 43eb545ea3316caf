"""What a capture can be told."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator


class CaptureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    layers: tuple[NonNegativeInt, ...] = Field(min_length=1)
    rows: PositiveInt = 5000
    context_pooling: Literal["last", "mean"] = "last"
    max_new_tokens: PositiveInt = 128
    temperature: float = Field(default=0.7, ge=0)
    top_k: PositiveInt = 50
    seed: NonNegativeInt = 0
    draws: NonNegativeInt = 5
    drawn_rows: PositiveInt = 100
    trait_queries: PositiveInt = 16
    dtype: Literal["float16", "float32"] = "float32"
    batch_tokens: PositiveInt = 16384

    @field_validator("layers")
    @classmethod
    def _in_order(cls, layers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(layers)))

    @field_validator("draws")
    @classmethod
    def _enough_for_a_variance(cls, draws: int) -> int:
        if draws == 1:
            raise ValueError("One draw shows no noise. Ask for 2 or more, or for 0")
        return draws
