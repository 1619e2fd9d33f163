"""What it saves to run no sequence whose advantage is 0: the demo, with no KL penalty.

The other run has the same objective, undeclared. The last line is JSON: its time over ours.
"""

import json
import statistics
import tempfile

import jaxrl
from jaxrl.language import objectives


def undeclared(batch: jaxrl.language.Batch) -> object:
    return objectives.clipped(batch)


def seconds(objective: object) -> dict[str, float]:
    """Over the steps after the first. Those that compile for a new shape are included."""
    config = jaxrl.load_config("language/grpo")
    config.update(objective=objective, penalty=None, micro_batch=8, eval_problems=0)
    with tempfile.TemporaryDirectory() as workdir:
        lines = jaxrl.train(config, workdir).metrics[2:]
    keys = "time/update", "time/step", "train/equal_reward_groups"
    means = {key: statistics.mean(line[key] for line in lines) for key in keys}
    print(means, flush=True)
    return means


def main() -> None:
    plain, skipping = seconds(undeclared), seconds(objectives.clipped)
    ratios = {key: plain[f"time/{key}"] / skipping[f"time/{key}"] for key in ("update", "step")}
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
