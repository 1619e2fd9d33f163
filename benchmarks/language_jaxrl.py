"""jaxrl's side of the language benchmark: an ordinary run through `jaxrl.train`."""

import dataclasses
import tempfile
from itertools import pairwise

import jax
import language_workload as workload
import optax

import jaxrl


def model_that_never_stops() -> jaxrl.models.LanguageModel:
    model = jaxrl.models.load_pretrained(workload.MODEL, chat=False)
    return dataclasses.replace(model, tokenizer=dataclasses.replace(model.tokenizer, stop_ids=()))


def task(*, tokens: int) -> list[dict[str, str]]:
    return [{"prompt": prompt} for prompt in workload.prompts(tokens)]


def main() -> None:
    args = workload.arguments()
    config = jaxrl.load_config("language/grpo")
    config.update(
        model=jaxrl.part(model_that_never_stops),
        task=jaxrl.part(task, tokens=args.prompt_tokens),
        reward=jaxrl.part(workload.reward),
        optimizer=jaxrl.part(optax.adamw, learning_rate=workload.LEARNING_RATE, weight_decay=0.0),
        penalty=None,
        dtype="float32",
        prompts=workload.PROMPTS,
        group_size=workload.GROUP_SIZE,
        micro_batch=args.micro_batch,
        remat=args.remat,
        max_prompt_tokens=args.prompt_tokens,
        max_new_tokens=args.new_tokens,
        steps=workload.WARMUP_STEPS + args.steps,
        eval_problems=0,
    )
    with tempfile.TemporaryDirectory() as workdir:
        lines = jaxrl.train(config, workdir).metrics
    for line in lines[1:]:
        assert line["train/length"] == args.new_tokens
        assert line["train/equal_reward_groups"] == 0
    # From one line's writing to the next, so that logging counts.
    seconds = [end["time/elapsed"] - start["time/elapsed"] for start, end in pairwise(lines)]
    workload.report(seconds, version=f"jaxrl {jaxrl.__version__}, jax {jax.__version__}")


if __name__ == "__main__":
    main()
