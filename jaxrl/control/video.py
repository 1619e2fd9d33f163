"""One episode of a policy, as a GIF."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from jaxrl.control.policy import Policy
from jaxrl.envs.environment import Environment
from jaxrl.envs.host import HostEnvironment
from jaxrl.errors import UserError

_MAX_FRAMES = 500
_SHORTEST_MS = 3000  # a short episode is slowed toward this


def save(env: Environment | HostEnvironment, policy: Policy, key: jax.Array, path: Path) -> None:
    if isinstance(env, HostEnvironment):
        pictures = env.film(policy, int(jax.random.bits(key)))
    else:
        pictures = _film(env, policy, key)
    frames = [_frame(picture) for picture in itertools.islice(pictures, _MAX_FRAMES)]
    duration = int(np.clip(_SHORTEST_MS / len(frames), 30, 300))
    path.parent.mkdir(parents=True, exist_ok=True)
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)


def _frame(picture: np.ndarray) -> Image.Image:
    picture = np.asarray(picture)
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
        found = f"{picture.dtype} {list(picture.shape)}"
        raise UserError(f"`render` must give uint8 [height, width, 3], not {found}.")
    return Image.fromarray(picture).quantize()


def _film(env: Environment, policy: Policy, key: jax.Array) -> Iterator[np.ndarray]:
    if env.render is None:
        raise UserError("This environment has no `render`, so it cannot be filmed.")
    step = jax.jit(lambda key, state, action: env.step(key, state, action, env.params))
    state, observation = jax.jit(lambda key: env.reset(key, env.params))(jax.random.fold_in(key, 0))
    yield env.render(jax.device_get(state), env.params)
    for index in range(1, env.max_steps + 1):
        moved = step(jax.random.fold_in(key, index), state, policy(observation))
        state, observation = moved.state, moved.observation
        yield env.render(jax.device_get(state), env.params)
        if moved.terminated or moved.truncated:
            return
