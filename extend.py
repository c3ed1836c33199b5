"""What a plug-in imports: the base classes of policies, objectives and parts, and the decorators that name them."""

from .models.batch import Batch, length_mask
from .models.network import Network
from .models.objectives.base import Objective, Term
from .models.objectives.language_model import LanguageModel
from .models.objectives.seq2seq import Seq2Seq
from .models.parts.base import Decoder, Encoded, Encoder
from .models.parts.layers import Table, shared_table
from .models.parts.output import OutputLayer
from .models.settings.blueprint import OBJECTIVES
from .models.settings.parts import PARTS, NumberPart, TextPart
from .models.settings.sequences import LanguageModelTask, Seq2SeqTask
from .models.settings.streams import StreamSpec
from .models.settings.tasks import Parts, TaskSettings, field_of
from .schedulers.policies import POLICIES, Policy, Situation

objective, part, policy = OBJECTIVES.register, PARTS.register, POLICIES.register

__all__ = [
    "Batch",
    "Decoder",
    "Encoded",
    "Encoder",
    "LanguageModel",
    "LanguageModelTask",
    "Network",
    "NumberPart",
    "Objective",
    "OutputLayer",
    "Parts",
    "Policy",
    "Seq2Seq",
    "Seq2SeqTask",
    "Situation",
    "StreamSpec",
    "Table",
    "TaskSettings",
    "Term",
    "TextPart",
    "field_of",
    "length_mask",
    "objective",
    "part",
    "policy",
    "shared_table",
]
