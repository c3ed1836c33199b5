"""Settings of the semi-supervised VAE."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt

from ...errors import ConfigError
from .classifier import ClassifierTask, LabelledTask
from .latent import Keep, Variational
from .parts import TextPart
from .streams import MAX_WHOLE_ROW_TOKENS, BatchSettings, Census, StreamSpec
from .tasks import PLAIN_WORDS, Filled, Numbers, Parts, field_of

if TYPE_CHECKING:
    from ..network import Network
    from ..objectives.base import Objective

MOST_ENUMERATED = 10
"""With more classes, `estimator: auto` samples."""


class SsvaeTask(LabelledTask, Variational):
    roles: ClassVar = ("classifier", "encoder", "decoder")
    term_metrics: ClassVar = ("loss", "bound", "kl", "decoder_accuracy")
    suitable_vocab: ClassVar = PLAIN_WORDS | {"size": 16_000, "min_count": 2}
    epoch_stream: ClassVar = "unlabelled"

    classifier: str = ""
    encoder: str = ""
    decoder: str = ""
    unlabelled: str | None = None
    """A second corpus, all of whose rows are taken as unlabelled."""
    labelled_batch: BatchSettings = BatchSettings(examples=16)
    max_tokens: Annotated[int, Field(gt=0, le=MAX_WHOLE_ROW_TOKENS)] = 400
    conditioning: Literal["cell", "input", "plain"] = "cell"
    classification_weight: NonNegativeFloat = 2
    estimator: Literal["auto", "enumerate", "sample"] = "auto"
    label_samples: Annotated[int, Field(ge=2, le=100)] = 2
    keep: Annotated[Keep, Field(gt=0)] = 1
    sampled_softmax: PositiveInt | None = None

    def with_parts(self, name: str, parts: Parts, numbers: Numbers) -> tuple[Self, Filled]:
        named = next((parts[part] for part in self.part_names if part in parts), None)
        private = {"vocab": named.vocab} if isinstance(named, TextPart) else {}
        private |= self._private(embedding_table=f"{name}.embedding")
        roles = {
            "classifier": self.classifier or private | {"bidirectional": self.bidirectional is not False},
            "encoder": self.encoder or private,
            "decoder": self.decoder or {key: value for key, value in private.items() if key not in ("kind", "heads")},
        }
        task, filled = self._fill(name, parts, roles)
        known = {**parts, **filled}
        for part in task.classifier, task.encoder:
            self._require_text(name, part, known)
        if (decoder := known[task.decoder]).kind != "lstm" or decoder.not_a_decoder:
            raise ConfigError(f"tasks.{name}.decoder: ssvae decodes with a one-directional lstm. Name such a part.")
        return task, filled

    def streams(self, parts: Parts) -> dict[str, StreamSpec]:
        [alone] = self.as_classifier().streams(parts).values()
        roles = {"encoded": self.encoder, "target": self.decoder}
        spec = replace(alone, fields=alone.fields | {r: field_of(self.source, parts[p]) for r, p in roles.items()})
        rest = {"corpus": self.unlabelled or self.corpus, "labelled": False, "unlabelled_of": self.corpus}
        return {"labelled": replace(spec, batch=self.labelled_batch), "unlabelled": replace(spec, **rest)}

    def as_classifier(self) -> ClassifierTask:
        shared = {key: getattr(self, key) for key in LabelledTask.model_fields}
        return ClassifierTask.model_construct(**shared, encoder=self.classifier)

    def build(self, network: "Network", census: Mapping[str, Census]) -> "Objective":
        from ..objectives.ssvae import Ssvae

        return Ssvae(self, network, census)
