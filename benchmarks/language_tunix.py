"""Tunix's side of the language benchmark. Runs in Tunix's own environment."""

import itertools
import time
from importlib import metadata

import jax
import jax.numpy as jnp
import language_workload as workload
import numpy as np
import optax
import tunix
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params


def load(folder: str, mesh: jax.sharding.Mesh) -> llama.Llama3:
    hub = AutoConfig.from_pretrained(folder)
    config = llama.ModelConfig(
        num_layers=hub.num_hidden_layers,
        vocab_size=hub.vocab_size,
        embed_dim=hub.hidden_size,
        hidden_dim=hub.intermediate_size,
        num_heads=hub.num_attention_heads,
        head_dim=hub.head_dim,
        num_kv_heads=hub.num_key_value_heads,
        rope_theta=hub.rope_parameters["rope_theta"],
        norm_eps=hub.rms_norm_eps,
        weight_tying=hub.tie_word_embeddings,
    )
    return params.create_model_from_safe_tensors(folder, config, mesh, dtype=jnp.float32)


def main() -> None:
    args = workload.arguments()
    folder = snapshot_download(workload.MODEL, allow_patterns=["*.json", "model.safetensors"])
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    steps = workload.WARMUP_STEPS + args.steps + 1  # each is timed from one reward to the next
    times = []

    def reward(completions: list[str], **_: object) -> list[float]:
        times.extend([time.perf_counter()] * len(completions))
        return [workload.reward(completion=text) for text in completions]

    cluster = tunix.ClusterConfig(
        role_to_mesh=dict.fromkeys((tunix.Role.ACTOR, tunix.Role.ROLLOUT), mesh),
        gc_collect_after_weight_sync=False,
        training_config=tunix.RLTrainingConfig(
            actor_optimizer=optax.adamw(workload.LEARNING_RATE, weight_decay=0.0),
            eval_every_n_steps=steps + 1,
            max_steps=steps,
            mini_batch_size=workload.PROMPTS,
            train_micro_batch_size=args.micro_batch // workload.GROUP_SIZE,
            rollout_micro_batch_size=workload.PROMPTS,
        ),
        rollout_config=tunix.RolloutConfig(
            max_tokens_to_generate=args.new_tokens,
            max_prompt_length=args.prompt_tokens,
            kv_cache_size=args.prompt_tokens + args.new_tokens,
            temperature=1.0,
            eos_tokens=[-1],
        ),
    )
    texts = workload.prompts(args.prompt_tokens - 1)  # Tunix adds a first token of its own
    prompts = np.reshape(texts, (-1, workload.PROMPTS))[:steps]
    with mesh:
        engine = tunix.RLEngine(
            actor=load(folder, mesh),
            tokenizer=AutoTokenizer.from_pretrained(folder),
            cluster_config=cluster,
        )
        method = tunix.GRPOConfig(num_generations=workload.GROUP_SIZE, beta=0.0)
        tunix.GRPOLearner(engine, method, reward).train([{"prompts": some} for some in prompts])
    assert len(times) == steps * workload.PROMPTS * workload.GROUP_SIZE
    marks = times[:: workload.PROMPTS * workload.GROUP_SIZE]
    workload.report(
        [end - start for start, end in itertools.pairwise(marks)],
        version=f"Tunix {metadata.version('google-tunix')}, jax {jax.__version__}",
    )


if __name__ == "__main__":
    main()
