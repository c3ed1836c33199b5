"""The `train` section of an experiment."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..schedulers.learning_rate import Decay
from ..settings import Probability, Settings


class TrainSettings(Settings):
    alternatives: ClassVar = ("updates", "epochs", "total_updates", "tokens")
    operational: ClassVar[set[str]] = {
        *("workers", "launcher", "device", "threads", "accumulate", "micro_batch_tokens"),
        *("checkpoint_every", "log_every"),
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
    weight_decay: NonNegativeFloat | None = None
    betas: tuple[Probability, Probability] = (0.9, 0.98)
    momentum: Probability = 0
    clip: NonNegativeFloat = 1
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    select: str | None = None
    validate_every: PositiveInt | None = None
    patience: PositiveInt | None = None

    workers: PositiveInt | None = None
    launcher: Literal["auto", "ray"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    accumulate: PositiveInt = 1
    micro_batch_tokens: PositiveInt = 16384
    checkpoint_every: PositiveInt | None = None
    log_every: PositiveInt | None = None
