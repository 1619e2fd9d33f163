"""A Bradley-Terry reward model, from the same preferences as language/dpo."""

from ml_collections import ConfigDict

from jaxrl import language, part
from jaxrl.configs.language import dpo


def get_config(scale: str = "laptop") -> ConfigDict:
    config = dpo.get_config(scale)
    config.experiment = language.RewardModelling
    config.objective = part(language.objectives.bradley_terry, centring=0.01)
    config.optimizer.learning_rate = 5e-5 if scale == "laptop" else 1e-3
    return config
