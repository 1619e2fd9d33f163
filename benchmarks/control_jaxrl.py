"""jaxrl's side of the control benchmark: an ordinary run through `jaxrl.train`, with logging."""

import json
import sys
import tempfile

import control_workload as workload
import optax
from ml_collections import ConfigDict

import jaxrl
from jaxrl import part
from jaxrl.control import agents
from jaxrl.models import torsos

LINES = 10  # that are timed, after one that compiles


def config_of(case: workload.Case) -> ConfigDict:
    adam = part(optax.adam, learning_rate=workload.LEARNING_RATE)
    if case.capacity:
        config = jaxrl.load_config("control/sac")
        config.update(replay={"capacity": case.capacity}, batch_size=workload.BATCH_SIZE, warmup=0)
        for owner in (config.agent, config.agent.critic):
            owner.update(torso={"widths": workload.SAC_WIDTHS}, optimizer=adam)
        return config
    agent = part(
        agents.ppo,
        torso=part(torsos.mlp, widths=workload.PPO_WIDTHS),
        optimizer=adam,
        epochs=workload.EPOCHS,
        minibatches=workload.MINIBATCHES,
        entropy_weight=workload.ENTROPY_WEIGHT,
        max_grad_norm=workload.MAX_GRAD_NORM,
    )
    sizes = {"num_envs": workload.NUM_ENVS, "rollout_length": workload.ROLLOUT_LENGTH}
    return jaxrl.new_config(jaxrl.control.OnPolicy, env="CartPole-v1", agent=agent, **sizes)


def main() -> None:
    case = workload.CASES[sys.argv[1]]
    config, line = config_of(case), case.steps // LINES
    config.update(seeds=case.seeds, steps=case.steps + line, log_every=line)
    config.update(eval_episodes=0, eval_every=0, checkpoint_every=0)
    with tempfile.TemporaryDirectory() as workdir:
        _, first, *_, last = jaxrl.train(config, workdir).metrics
    assert last["step"] - first["step"] == case.steps
    seconds = last["time/elapsed"] - first["time/elapsed"]
    print(json.dumps({"compile": first["time/elapsed"] - seconds / LINES, "seconds": seconds}))


if __name__ == "__main__":
    main()
