"""One policy, one part and one objective. A config loads them with `plugins: [plugins.py]`."""

from torch import Tensor, nn

from seqloom import extend


@extend.policy("fade")  # mix: {policy: fade, power: 2}
class Fade(extend.Policy):
    """Every task but the reference task fades out."""

    power: float = 1

    def alphas(self, now: extend.Situation) -> dict[str, float]:
        fading = (1 - now.progress) ** self.power
        return {task: alpha * fading for task, alpha in now.alphas.items() if task != now.reference}


@extend.part("bag")  # parts: {english: {kind: bag}}
class Bag(extend.TextPart):
    """An encoder that knows nothing of word order."""

    def build_encoder(self, name: str, network: extend.Network) -> extend.Encoder:
        return BagEncoder(extend.shared_table(self.tables(name)[0], self, network))


class BagEncoder(extend.Encoder):
    def __init__(self, table: extend.Table) -> None:
        super().__init__()
        self.table, self.width = table, table.weight.shape[1]

    def forward(self, ids_BT: Tensor, lengths_B: Tensor) -> extend.Encoded:
        return extend.Encoded.of(self.table(ids_BT), extend.length_mask(lengths_B, ids_BT.shape[1]))


@extend.objective("length")  # tasks: {count: {objective: length, corpus: m30k, source: en, encoder: english}}
class LengthTask(extend.TaskSettings):
    """Predict the logarithm of a text's length from its vector."""

    roles = ("encoder",)
    encoder: str
    source: str = "text"

    def streams(self, parts: extend.Parts) -> dict[str, extend.StreamSpec]:
        fields = {"source": extend.field_of((self.source,), parts[self.encoder])}
        return {"rows": extend.StreamSpec(corpus=self.corpus, fields=fields, batch=self.batch)}

    def build(self, network: extend.Network, census: object) -> extend.Objective:
        return Length(network.encoder(self.encoder))


class Length(extend.Objective):
    def __init__(self, encoder: extend.Encoder) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(encoder.width, 1)
        self.terms = {"error": extend.Term("rows", per="examples")}

    def sums(self, stream: str, batch: extend.Batch, schedule: object) -> dict[str, Tensor]:
        ids_BT, lengths_B = batch["source"].content, batch["source"].lengths_B
        return {"error": (self.head(self.encoder(ids_BT, lengths_B).vector_BD)[:, 0] - lengths_B.log()) ** 2}
