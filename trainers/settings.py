"""The `train` section of an experiment."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PlainValidator, PositiveFloat, PositiveInt, model_validator

from ..schedulers.learning_rate import Decay
from ..settings import Probability, Settings, quiet


def _workers(given: Any) -> Any:
    ends = given if isinstance(given, list | tuple) else [given, given]
    if given is None:
        return None
    if len(ends) != 2 or not all(str(end).isdecimal() for end in ends) or not 0 < int(ends[0]) <= int(ends[1]):
        raise ValueError(f"expected a number from 1 up, or the least and the most as in [2, 8]; found {given!r}.")
    least, most = map(int, ends)
    return most if least == most else (least, most)


class TrainSettings(Settings):
    alternatives: ClassVar = ("updates", "epochs", "total_updates", "tokens")
    operational: ClassVar[set[str]] = {
        *("workers", "launcher", "device", "threads", "accumulate", "micro_batch_tokens"),
        *("checkpoint_every", "keep_checkpoints", "log_every", "gradient_cosines"),
    }
    """These change how a run is carried out and not what it means, so they stay out of its fingerprint."""

    reference: str | None = None
    updates: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    total_updates: PositiveInt | None = None
    tokens: PositiveInt | None = None

    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat | None = None
    decay: Decay = "linear"
    warmup: NonNegativeInt | None = None
    halve_after: NonNegativeFloat | None = quiet(None)
    halve_every: PositiveFloat | None = quiet(None)
    """Both in epochs of the reference task."""
    weight_decay: NonNegativeFloat | None = None
    betas: tuple[Probability, Probability] = (0.9, 0.98)
    momentum: Probability = 0
    clip: NonNegativeFloat = 1
    precision: Literal["auto", "fastest", "fp32", "bf16"] = "auto"

    select: str | None = None
    validate_every: PositiveInt | None = None
    patience: PositiveInt | None = None
    average: PositiveInt = quiet(1)
    average_every: PositiveInt | None = quiet(None)

    workers: Annotated[int | tuple[int, int] | None, PlainValidator(_workers)] = None
    """A number, or the least and the most."""
    launcher: Literal["auto", "ray"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    accumulate: PositiveInt = 1
    micro_batch_tokens: PositiveInt = 16384
    checkpoint_every: PositiveInt | None = None
    keep_checkpoints: PositiveInt = 2
    log_every: PositiveInt | None = None
    gradient_cosines: PositiveInt | None = None

    @property
    def worker_range(self) -> tuple[int, int]:
        return self.workers if isinstance(self.workers, tuple) else (self.workers or 1, self.workers or 1)

    @model_validator(mode="after")
    def _applies(self) -> Self:
        if self.decay != "halving" and (self.halve_after is not None or self.halve_every):
            raise ValueError("halve_after and halve_every need `decay: halving`.")
        if self.average > 1 and self.patience:
            raise ValueError("average takes the run's last weights, and with patience nobody knows which. Keep one.")
        return self
