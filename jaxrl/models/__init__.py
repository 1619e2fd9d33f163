"""Language models, and the torsos and heads of control networks."""

from jaxrl.models import latents, optimizers, q_heads, torsos, value_heads, world_models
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
    "latents",
    "load_pretrained",
    "lora",
    "optimizers",
    "q_heads",
    "torsos",
    "value_heads",
    "world_models",
]
