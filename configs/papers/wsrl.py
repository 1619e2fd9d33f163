"""Fine-tuning without the offline data, after a warm-up by the pretrained policy."""

import functools

from ml_collections import ConfigDict

from jaxrl import Claim, control, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents

WARMUP, LEARNING = 2000, 500  # steps


def get_config(scale: str = "laptop") -> ConfigDict:
    networks = functools.partial(_offline.networks, layer_norm=True, size=10, subset=2)
    dataset = _offline.swings(scale, 100, 0.7)
    offline = part(agents.cql, calibrated=True, conservatism=1.0, samples=2, **networks())
    online = part(agents.sac, entropy_in_value=False, actor_every=4, **networks())
    online.optimizer.learning_rate = 3e-4
    start = _offline.get_config(
        scale, env=None, dataset=dataset, agent=offline, steps=15_000, seeds=1
    )
    return _offline.get_config(
        scale,
        control.OffPolicy,
        env=part(envs.pendulum),
        start=start,
        agent=online,
        updates=4,
        random_warmup=False,
        warmup=WARMUP,
        steps=WARMUP + LEARNING,
        log_every=50,
        eval_every=50,
    )


def get_claim(scale: str = "laptop") -> Claim:
    cold = get_config(scale)
    cold.update(steps=cold.steps - cold.warmup, warmup=0)
    return Claim(
        paper="Efficient Online RL Fine-Tuning Need Not Retain Offline Data, arXiv 2412.07762",
        statement="Early in fine-tuning without the offline data, a policy scores higher if it "
        "first filled replay itself.",
        arms={"WSRL": get_config(scale), "no warm-up": cold},
        metric="eval/return",
        higher="WSRL",
        seeds=_offline.SEEDS[scale],
        mechanism="train/critic_loss",
    )
