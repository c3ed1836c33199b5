"""Settings of generation."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ...settings import Settings

Beam = Annotated[PositiveInt, Field(le=1000)]


class Search(Settings):
    """How text is generated. Any of the sampling settings turns sampling on."""

    beam: Beam | None = None
    """None for the task's own."""
    sample: bool = False
    temperature: PositiveFloat | None = None
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.beam and self.samples:
            raise ValueError("beam is for beam search, and the other settings are for sampling. Choose one.")
        return self

    @property
    def samples(self) -> bool:
        return self.sample or any(value is not None for value in (self.temperature, self.top_k, self.top_p, self.seed))
