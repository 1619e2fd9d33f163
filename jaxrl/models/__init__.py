"""Language models: the transformer, its tokenizer, and what a model of your own must offer."""

from jaxrl.models.adapters import Linear, lora
from jaxrl.models.attention import Attend
from jaxrl.models.language_model import LanguageModel, Network
from jaxrl.models.sources import from_scratch, load_pretrained
from jaxrl.models.tokenizer import Tokenizer

__all__ = [
    "Attend",
    "LanguageModel",
    "Linear",
    "Network",
    "Tokenizer",
    "from_scratch",
    "load_pretrained",
    "lora",
]
