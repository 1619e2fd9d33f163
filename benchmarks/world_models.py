"""How soon Dreamer and PPO balance CartPole, and how well Dreamer foresees pictures.

python benchmarks/world_models.py FOLDER    # the same command resumes
"""

import json
import sys
from pathlib import Path

import jaxrl

SEEDS, TARGET = 3, 400


def steps_to_target(run: jaxrl.Run) -> int | None:
    reached = (line["step"] for line in run.metrics if line.get("eval/return", 0) >= TARGET)
    return next(reached, None)


def main(folder: Path) -> None:
    dreamer, pictures, ppo, eager = (
        jaxrl.load_config(f"control/{name}") for name in ("dreamer", "dreamer", "ppo", "ppo")
    )
    dreamer.update(steps=3072, log_every=256, eval_every=256)
    for config in (ppo, eager):
        config.agent.optimizer.learning_rate.horizon = config.steps
        config.update(steps=16_384, log_every=256, eval_every=256)
    eager.update(num_envs=4, rollout_length=32)
    pictures.update(env=jaxrl.part(jaxrl.envs.pixel_pendulum, size=16), steps=4000)
    arms = {"dreamer": dreamer, "ppo": ppo, "ppo_short_rollouts": eager}
    balanced = jaxrl.sweep(arms, folder / "cartpole", seeds=SEEDS)
    found = {name: [steps_to_target(run) for run in runs] for name, runs in balanced.runs.items()}
    [runs] = jaxrl.sweep(pictures, folder / "pictures", seeds=SEEDS).runs.values()
    ends = [run.metrics[-1] for run in runs]
    ratios = [end["eval/forecast_error"] / end["eval/repeat_error"] for end in ends]
    print(json.dumps({"steps_to_400": found, "forecast_over_repeat": ratios}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
