"""The jobs that parts name in their `role`."""

__all__ = [
    "ADDS_ADVANTAGE",
    "CHOOSES_PROBLEMS",
    "COMPARES_SAMPLES",
    "FITS_SCORES",
    "FITS_VALUES",
    "FOLLOWS_ADVANTAGE",
    "GRADES",
    "HAS_TURNS",
    "HIDES_SUCCESS",
    "LACKS_DEMONSTRATIONS",
    "PAYS_TOKENS",
    "SETS_ADVANTAGE",
    "SETS_VALUE_TARGETS",
    "SHAPES_REWARD",
    "WEIGHS_FOR_SAMPLER",
]

CHOOSES_PROBLEMS = "chooses the problems to train on"
COMPARES_SAMPLES = "rewards a sample by the others in its group"
SHAPES_REWARD = "changes the rewards"
GRADES = "gives a score and no verdict"
PAYS_TOKENS = "rewards single tokens"
ADDS_ADVANTAGE = "adds to the advantage"
SETS_ADVANTAGE = "sets the advantage"
SETS_VALUE_TARGETS = "sets the value head's targets (as config.advantage=gae does)"
FITS_SCORES = "trains a reward model's head (as bradley_terry does)"
FITS_VALUES = "trains the value head (as config.penalty=value_loss does)"
FOLLOWS_ADVANTAGE = "has no loss and no gradient where the advantage is 0"
WEIGHS_FOR_SAMPLER = "corrects for the sampler"

# Of a first reward that `GRADES`.
HIDES_SUCCESS = "as the first reward does not tell success from failure"

# Of the task.
HAS_TURNS = "has episodes of several turns"
LACKS_DEMONSTRATIONS = "has no demonstrations"
