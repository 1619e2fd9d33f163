"""Rejax's side of the control benchmark: one compiled call, with no evaluation and no logging."""

import json
import sys
import time

import control_workload as workload
import jax
import rejax


def algorithm(case: workload.Case) -> rejax.Algorithm:
    shared = {
        "total_timesteps": case.steps,
        "eval_freq": case.steps,
        "learning_rate": workload.LEARNING_RATE,
    }
    if case.capacity:
        return rejax.SAC.create(
            env="Pendulum-v1",
            hidden_layer_sizes=workload.SAC_WIDTHS,
            buffer_size=case.capacity,
            batch_size=workload.BATCH_SIZE,
            fill_buffer=0,
            polyak=0.995,
            **shared,
        )
    return rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": workload.PPO_WIDTHS},
        num_envs=workload.NUM_ENVS,
        num_steps=workload.ROLLOUT_LENGTH,
        num_epochs=workload.EPOCHS,
        num_minibatches=workload.MINIBATCHES,
        ent_coef=workload.ENTROPY_WEIGHT,
        max_grad_norm=workload.MAX_GRAD_NORM,
        **shared,
    )


def main() -> None:
    case = workload.CASES[sys.argv[1]]
    made = algorithm(case).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), case.seeds)
    init, train = made.init_state, lambda state: made.train(train_state=state)[0]
    if case.seeds == 1:
        keys = keys[0]
    else:
        init, train = jax.vmap(init), jax.vmap(train)

    def whole(keys: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(train(init(keys)))

    if jax.device_count() > 1:  # not something that Rejax does, but a user could
        mesh, split = jax.sharding.Mesh(jax.devices(), "seed"), jax.P("seed")
        whole = jax.shard_map(whole, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    start = time.perf_counter()
    compiled = jax.jit(whole).lower(keys).compile()
    ready = time.perf_counter()
    jax.block_until_ready(compiled(keys))
    print(json.dumps({"compile": ready - start, "seconds": time.perf_counter() - ready}))


if __name__ == "__main__":
    main()
