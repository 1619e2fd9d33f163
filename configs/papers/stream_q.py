"""Q-learning works with no replay, batch or target network."""

from ml_collections import ConfigDict

from jaxrl import Claim, part, schedules
from jaxrl.configs.papers import _streaming
from jaxrl.papers import streaming


def get_config(scale: str = "laptop") -> ConfigDict:
    epsilon = part(schedules.linear, peak=1.0, end=0.01, horizon=_streaming.STEPS // 20)
    return _streaming.get_config(scale, part(streaming.stream_q, epsilon=epsilon))


def get_claim(scale: str = "laptop") -> Claim:
    return _streaming.get_claim(scale, "Q", get_config)
