"""The settings that all variational tasks have."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from ...settings import Probability, Settings

Dimensions = Annotated[int, Field(gt=0, le=4096)]
Keep = Annotated[float, Field(ge=0, le=1)]
"""The chance that a decoder's input word stays. At 0 the decoder is inputless."""


class AnnealSettings(Settings):
    """`wait` and `ramp` are shares of the run, or of each of a cyclical schedule's cycles."""

    shape: Literal["sigmoid", "linear", "cyclical", "none"] = "linear"
    wait: Probability = 0
    ramp: Annotated[float, Field(gt=0, le=1)] = 0.5
    cycles: PositiveInt = 4

    @model_validator(mode="before")
    @classmethod
    def _shape_alone(cls, given: Any) -> Any:
        return {"shape": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _reaches_one(self) -> Self:
        if self.wait + self.ramp > 1:
            raise ValueError("wait and ramp add up to more than 1, so the KL would never count in full. Lower one.")
        return self


class Variational(Settings):
    latent: Dimensions = 32
    anneal: AnnealSettings = AnnealSettings(shape="none")
    free_bits: NonNegativeFloat = 0
    """In nats, shared equally among the dimensions."""
