"""The stages of internal RL, which its claims share."""

import functools
from typing import Any

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, control, envs, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.control import actors, agents
from jaxrl.models import torsos
from jaxrl.papers import internal_rl

PAPER = "Emergent temporal abstractions in autoregressive models, arXiv 2512.20605"
SEEDS = {"laptop": 5, "smoke": 1, "paper": 5}


def claim(scale: str, metric: str = "eval/return") -> functools.partial[Claim]:
    check_scale(scale, *SEEDS)
    return functools.partial(Claim, paper=PAPER, metric=metric, seeds=SEEDS[scale])


def unseen_order(scale: str) -> list[int]:
    """Each subgoal is 1 past the last, which in pretraining none ever is."""
    return {"paper": [0, 1, 2, 3, 0, 1], "smoke": [0]}.get(scale, [0, 1, 2, 3])


def world(scale: str, orders: list[list[int]] | None = None) -> ConfigDict:
    check_scale(scale, *SEEDS)
    small = {"size": 5, "colours_each": 1, "walls": 2, "max_steps": 32, "relative": True}
    small["random_ties"] = False  # or codes would carry the expert's whims, at every step
    return part(envs.pinpad, orders=orders, **({} if scale == "paper" else small))


def pretraining(scale: str) -> ConfigDict:
    """Its seed is fixed, so all runs share one base model."""
    agent = part(internal_rl.predictor, optimizer=_adamw(3e-4))
    if scale != "paper":
        agent.update(width=64, layers=4, kv_heads=1, mlp_width=128, context=32)
        agent.optimizer = _adamw(part(schedules.linear, peak=3e-3))
    if scale == "smoke":
        agent.update(width=16, layers=2, heads=2, mlp_width=16)
    sizes = {"paper": (256_000, 1024), "laptop": (6000, 32)}
    return _imitation(scale, agent, sizes, seed=0)


def controller(scale: str, agent: Any, **options: Any) -> ConfigDict:
    """The training of `agent`, a probe or a controller, on the frozen base."""
    made = part(agent, base=pretraining(scale), **options)
    if scale != "paper":
        made.optimizer = _adamw(part(schedules.linear, peak=5e-3))
    sizes = {
        internal_rl.probe: {"paper": (3200, 512), "laptop": (300, 32)},
        internal_rl.supervised_controller: {"paper": (3200, 512), "laptop": (600, 32)},
        internal_rl.metacontroller: {"paper": (64_000, 512), "laptop": (3000, 32)},
    }
    return _imitation(scale, made, sizes[agent])


def supervised(scale: str) -> ConfigDict:
    """In a base as shallow as the laptop's, a controller at mid-depth is too late to compose."""
    return controller(scale, internal_rl.supervised_controller, depth=_depth(scale))


def unsupervised(scale: str) -> ConfigDict:
    """In a short run the KL's price must rise slowly, or the codes never come into use."""
    price = 0.1 if scale == "paper" else part(schedules.cosine, peak=0.0, end=0.1)
    return controller(scale, internal_rl.metacontroller, depth=_depth(scale), kl_weight=price)


def over_codes(scale: str, stage: ConfigDict) -> ConfigDict:
    """RL on the unseen order, through the controller that `stage` trains for each seed."""
    stage.seed = None
    env = part(internal_rl.steered, env=world(scale, [unseen_order(scale)]), controller=stage)
    env.longest = None if scale == "paper" else 10  # the copies wait for the longest
    torso = part(torsos.recurrent, width=256 if scale == "paper" else 32)
    return _reinforcement(scale, env, part(actors.fresh, torso=torso), length=32)


def always_switching(scale: str, stage: ConfigDict) -> ConfigDict:
    config = over_codes(scale, stage)
    config.env.threshold = 0.0
    return _reinforcement(scale, config.env, config.agent.actor, length=64)


def over_actions(scale: str) -> ConfigDict:
    """The same RL, on the base model's own weights and actions."""
    actor = part(internal_rl.pretrained, base=pretraining(scale))
    config = _reinforcement(scale, world(scale, [unseen_order(scale)]), actor, length=64)
    if scale != "paper":
        config.agent.optimizer.learning_rate = 3e-4
    return config


def _reinforcement(scale: str, env: ConfigDict, actor: ConfigDict, length: int) -> ConfigDict:
    """Every arm has as many updates. `length` is in its own steps, and fits any episode."""
    updates, copies = {"paper": (1000, 128), "laptop": (100, 64), "smoke": (2, 4)}[scale]
    length *= 4 if scale == "paper" else 1
    optimizer = part(optax.adam, learning_rate=3e-5 if scale == "paper" else 3e-3)
    steps = updates * copies * length
    return new_config(
        control.OnPolicy,
        env=env,
        agent=part(agents.critic_free, actor=actor, optimizer=optimizer),
        num_envs=copies,
        rollout_length=length,
        steps=steps,
        log_every=max(steps // 20, 1),
        checkpoint_every=steps // 4,
        eval_episodes=4 if scale == "smoke" else 512,
        eval_greedy=False,
    )


def _imitation(
    scale: str, agent: ConfigDict, sizes: dict[str, tuple[int, int]], **options: Any
) -> ConfigDict:
    steps, batch = sizes.get(scale, (4, 4))
    return new_config(
        control.Imitation,
        env=world(scale),
        agent=agent,
        num_envs=batch,
        rollout_length=100 if scale == "paper" else 32,
        steps=steps,
        log_every=max(steps // 20, 1),
        checkpoint_every=steps // 4,
        eval_episodes=0,
        **options,
    )


def _depth(scale: str) -> int:
    return 3 if scale == "paper" else 1


def _adamw(rate: Any) -> ConfigDict:
    return part(optax.adamw, learning_rate=rate, weight_decay=0.03)
