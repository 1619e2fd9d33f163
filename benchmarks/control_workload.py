"""The work that both trainers do in the control benchmark. Needs only the standard library."""

from typing import NamedTuple

LEARNING_RATE = 3e-4
NUM_ENVS, ROLLOUT_LENGTH, EPOCHS, MINIBATCHES = 4, 128, 4, 4
PPO_WIDTHS, ENTROPY_WEIGHT, MAX_GRAD_NORM = (64, 64), 0.01, 0.5
SAC_WIDTHS, BATCH_SIZE = (256, 256), 256


class Case(NamedTuple):
    """PPO on CartPole, or with a `capacity`, SAC on Pendulum. `steps` are timed, for each seed."""

    steps: int
    seeds: int = 1
    capacity: int = 0


CASES = {
    "ppo_1": Case(512_000),
    "ppo_8": Case(102_400, seeds=8),
    "sac_10k": Case(600, capacity=10_000),
    "sac_1m": Case(600, capacity=1_000_000),
}
