"""DreamerV3, for vectors or images and any actions. CartPole unless you set `env`."""

from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part
from jaxrl.configs import check_scale
from jaxrl.control import agents
from jaxrl.data import replay
from jaxrl.models import latents, optimizers, value_heads, world_models

# The authors' sizes: the GRU's memory, and the width of the layers. The rest follows from that.
SIZES = {
    "size1m": (512, 64),
    "size12m": (2048, 256),
    "size25m": (3072, 384),
    "size50m": (4096, 512),
    "size100m": (6144, 768),
    "size200m": (8192, 1024),
    "size400m": (12288, 1536),
}


def get_config(scale: str = "laptop") -> ConfigDict:
    """`paper` is the authors' default, `size200m`."""
    check_scale(scale, "laptop", "smoke", "paper", *SIZES)
    return _small(scale) if scale in ("laptop", "smoke") else _authors(scale)


def _authors(scale: str) -> ConfigDict:
    memory, width = SIZES.get(scale, SIZES["size200m"])
    code = part(latents.categorical, classes=width // 16)
    model = part(world_models.rssm, memory=memory, width=width, channels=width // 16, code=code)
    return new_config(
        control.OffPolicy,
        env=part(envs.cartpole),
        agent=part(agents.dreamer, model=model, width=width),
        replay=part(replay.uniform, capacity=250_000),
        num_envs=16,
        rollout_length=2,  # so that each step is replayed 32 times
        batch_size=16,
        warmup=1024,
        steps=1_000_000,
        eval_every=50_000,
        checkpoint_every=100_000,
    )


def _small(scale: str) -> ConfigDict:
    sizes = {"width": 64, "mlp_layers": 2} if scale == "laptop" else {"width": 8, "mlp_layers": 1}
    shared = sizes | {"optimizer": part(optimizers.laprop, learning_rate=1e-3, warmup=20)}
    bins = part(value_heads.symexp_two_hot, bins=63 if scale == "laptop" else 15)
    code = part(latents.categorical, count=16 if scale == "laptop" else 2)
    model = part(
        world_models.rssm, memory=64, blocks=2, code=code, reward=bins, window=15, **shared
    )
    config = _authors("size1m")
    config.update(
        agent=part(agents.dreamer, model=model, value=bins, **shared),
        replay=part(replay.uniform, capacity=20_000),
        num_envs=4,
        rollout_length=1,
        warmup=400,
        steps=5000,
        log_every=500,
        eval_every=1000,
        checkpoint_every=2500,
    )
    if scale == "smoke":
        config.agent.update(horizon=3, model={"window": 4, "memory": 8, "channels": 1})
        config.update(replay={"capacity": 100}, batch_size=4, warmup=40, steps=160, eval_episodes=2)
    return config
