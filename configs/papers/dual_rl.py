"""f-DVL's value loss has no exponential, which is what unsettles XQL's."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents, normalisers
from jaxrl.papers import dual_rl


def get_config(scale: str = "laptop") -> ConfigDict:
    networks = _offline.networks(layer_norm=True)
    networks["torso"].layer_norm = True  # V's is like the actor's
    return _offline.get_config(
        scale,
        env=part(envs.pendulum),
        dataset=[_offline.swings(scale, 90, None), _offline.swings(scale, 10, 0.3)],
        agent=part(agents.iql, value_loss=dual_rl.chi_squared, **networks),
        normalise=[normalisers.observations, part(normalisers.rescaled_rewards, scale=10.0)],
        steps=20_000,
    )


def get_claim(scale: str = "laptop") -> Claim:
    extreme = get_config(scale)
    extreme.agent.value_loss = dual_rl.gumbel
    return Claim(
        paper="Dual RL, arXiv 2302.08560",
        statement="With rewards ten times as large, f-DVL scores higher than XQL.",
        arms={"f-DVL": get_config(scale), "XQL": extreme},
        metric="eval/return",
        higher="f-DVL",
        seeds=_offline.SEEDS[scale],
        mechanism="train/advantage_size",
    )
