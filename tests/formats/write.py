"""Writes run folders and datasets of today's format, once: `python tests/formats/write.py`.

Every later version must open them, so they are never written again.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import optax

import jaxrl
from jaxrl import part
from jaxrl.run.folder import FORMAT_VERSION


def language():
    config = jaxrl.load_config("language/tiny:smoke")
    config.model.model.update(layers=1, width=8, mlp_width=8)
    config.model.steps = 100
    config.update(curriculum=jaxrl.tasks.curricula.prioritised, staleness=1, saved_samples=1)
    config.update(correction="truncated_importance", steps=4, checkpoint_every=2)
    return config


def control():
    config = jaxrl.load_config("control/dqn:smoke")
    config.agent.update(torso={"widths": [4]}, optimizer=part(optax.adam, learning_rate=1e-2))
    config.update(replay={"capacity": 64}, num_envs=2, rollout_length=1, warmup=16, batch_size=4)
    config.update(steps=128, checkpoint_every=64, log_every=32, eval_every=0, eval_episodes=4)
    return config


def write():
    for config in (language, control):
        whole = jaxrl.train(config(), f"{config.__name__}_finished").path
        half = shutil.copytree(whole, Path(f"{config.__name__}_half"))
        # As if it had been killed before its last save.
        shutil.rmtree(half / "checkpoints" / str(config().steps))
    for name in ("episodes.npz", "episodes.hdf5", "episodes_rlds"):
        jaxrl.open_run("control_finished").collect(name, episodes=2)
    for folder in list(Path().glob("*/tensorboard")):  # whose files are named after the machine
        shutil.rmtree(folder)


if __name__ == "__main__":
    home = Path(__file__).resolve().with_name(str(FORMAT_VERSION))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # Orbax notes paths
        write()
        shutil.copytree(scratch, home, ignore=shutil.ignore_patterns(".lock"))
