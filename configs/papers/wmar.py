"""A replay that keeps an even sample of the past stops Dreamer forgetting an earlier task."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import dreamer
from jaxrl.data import replay
from jaxrl.papers import wmar

LAYOUTS = ("..G", ".#.", "S.."), ("..S", ".#.", "G..")


def get_config(scale: str = "laptop") -> ConfigDict:
    config = dreamer.get_config(scale)
    each, capacity, chunk = (2000, 1024, 32) if scale == "laptop" else (80, 64, 8)
    tasks = [part(envs.gridworld, layout=layout, max_steps=15) for layout in LAYOUTS]
    if scale == "laptop":  # with less entropy, the policy freezes before the model knows the maze
        config.agent.update(entropy_weight=0.02, horizon=8, model={"window": 7, "discount": 0.95})
    config.update(
        updates=2,
        env=part(envs.sequence, tasks=tasks, steps_each=each),
        replay=part(wmar.augmented, capacity=capacity, chunk=chunk),
        steps=2 * each,
        log_every=each // 10,
        eval_every=each // 10,
    )
    return config


def get_claim(scale: str = "laptop") -> Claim:
    queue = get_config(scale)
    queue.replay = part(replay.uniform, capacity=queue.replay.capacity)
    return Claim(
        paper="Augmenting Replay in World Models for Continual RL, arXiv 2401.16650",
        statement="After a second task, Dreamer scores higher on the first with half of its replay "
        "as a reservoir.",
        arms={"WMAR": get_config(scale), "queue": queue},
        metric="eval/task_0/return",
        higher="WMAR",
        seeds=5 if scale == "laptop" else 1,  # three that all score alike can give no verdict
        mechanism="train/long_remembered",
    )
