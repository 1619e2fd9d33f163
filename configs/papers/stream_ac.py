"""An actor and a critic work with no replay and no batch."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _streaming
from jaxrl.papers import streaming


def get_config(scale: str = "laptop") -> ConfigDict:
    return _streaming.get_config(scale, part(streaming.stream_ac))


def get_claim(scale: str = "laptop") -> Claim:
    return _streaming.get_claim(scale, "AC", get_config)
