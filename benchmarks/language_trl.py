"""TRL's side of the language benchmark. Runs in TRL's own environment."""

import itertools
import tempfile
import time

import language_workload as workload
import torch
import trl
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_begin(self, *args: object, **kwargs: object) -> None:
        self.times.append(time.perf_counter())

    on_step_end = on_train_begin


def reward(completions: list[str], **_: object) -> list[float]:
    return [workload.reward(completion=text) for text in completions]


def main() -> None:
    args = workload.arguments()
    prompts = workload.prompts(args.prompt_tokens)
    tokenizer = AutoTokenizer.from_pretrained(workload.MODEL)
    assert {len(ids) for ids in tokenizer(prompts).input_ids} == {args.prompt_tokens}
    clock = Clock()
    with tempfile.TemporaryDirectory() as workdir:
        config = trl.GRPOConfig(
            output_dir=workdir,
            max_steps=workload.WARMUP_STEPS + args.steps,
            num_generations=workload.GROUP_SIZE,
            per_device_train_batch_size=args.micro_batch,
            gradient_accumulation_steps=workload.PROMPTS * workload.GROUP_SIZE // args.micro_batch,
            max_completion_length=args.new_tokens,
            generation_kwargs={"min_new_tokens": args.new_tokens},
            learning_rate=workload.LEARNING_RATE,
            loss_type="grpo",
            beta=0.0,
            model_init_kwargs={"dtype": torch.float32},
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            model=workload.MODEL,
            args=config,
            reward_funcs=reward,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            callbacks=[clock],
        )
        trainer.train()
    for line in trainer.state.log_history[:-1]:
        assert line["completions/min_length"] == args.new_tokens
        assert line["frac_reward_zero_std"] == 0
    seconds = [end - start for start, end in itertools.pairwise(clock.times)]
    workload.report(seconds, version=f"TRL {trl.__version__}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
