"""TRL's `GRPOTrainer`, with a row for each segment where it would have one for each episode."""

import contextlib
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from memgym_envs.rm.lm.prefixes import read_shared
from memgym_envs.rm.lm.trainer import OneDevice
from memgym_envs.training import processes
from memgym_envs.training.batches import BatchSource, Policy, TrainingSample
from memgym_envs.training.reporting.dashboards import show_episodes
from memgym_envs.training.rollouts import Completion, Segment
from memgym_envs.training.sampling import Sampler
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.utils.imports import require

torch, trl = require("torch", "train"), require("trl", "train")

Result = TypeVar("Result")
HELD_OUT = "eval_"  # transformers' loggers file such names apart


class _Config(OneDevice, trl.GRPOConfig):  # type: ignore[misc,name-defined]
    """For the device that the model is on, however many are visible."""


def _config(settings: TrainingSettings, out: Path, model: Any) -> Any:
    on_cpu = model.device.type == "cpu"
    has_vllm = not on_cpu and settings.vllm_share > 0 and bool(importlib.util.find_spec("vllm"))
    if has_vllm and model.device.index and processes.count() == 1:
        raise ValueError(
            f"vLLM would sample on the first card, and not on {model.device}. Leave out "
            f"--device and set CUDA_VISIBLE_DEVICES={model.device.index}, or pass "
            "--with vllm_share=0."
        )
    config = _Config(
        model.device,
        run_name=out.name,
        output_dir=str(out),
        seed=settings.seed,
        max_steps=settings.steps,
        learning_rate=settings.learning_rate,
        lr_scheduler_type="constant",  # so that a finished run can be given more steps
        beta=settings.beta,
        temperature=settings.temperature,
        max_completion_length=settings.max_tokens,
        loss_type="dapo",  # a mean over the step's tokens, however they are split into rows
        disable_dropout=True,
        # The batch source makes the batches. These say only how many replies vLLM writes at once.
        per_device_train_batch_size=settings.groups * settings.group_size,
        num_generations=settings.groups * settings.group_size,
        bf16=model.dtype == torch.bfloat16,
        activation_checkpointing=not on_cpu,
        dataloader_pin_memory=False,
        use_vllm=has_vllm,
        vllm_mode="colocate",
        vllm_gpu_memory_utilization=settings.vllm_share,
        vllm_importance_sampling_mode="token_truncate",
        logging_steps=1,
        save_steps=settings.save_every,
        save_total_limit=2,
        disable_tqdm=True,
        report_to=settings.loggers,
    )
    if model.device.type == "cuda":  # TRL's kernels run on the current one
        torch.cuda.set_device(model.device)
    return config


def _unused_reward(completions: Sequence[Any], **_: Any) -> list[None]:
    raise AssertionError("TRL wants a reward function, but the batch source gives the advantages.")


class SegmentTrainer(trl.GRPOTrainer):  # type: ignore[misc,name-defined]
    """The loss, the optimiser, the checkpoints and the route to vLLM are TRL's own.

    Among several processes only the first has the `source`. It deals out what is to be sampled,
    scored and trained on, so their number does not change the result.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        source: BatchSource | None,
        settings: TrainingSettings,
        out: Path,
        on_log: Callable[[dict[str, float]], None] = lambda _: None,
    ) -> None:
        lora = {"r": settings.rank, "lora_alpha": settings.rank, "target_modules": "all-linear"}
        peft, transformers = require("peft", "train"), require("transformers", "train")
        torch.manual_seed(settings.seed)
        super().__init__(
            model,
            _unused_reward,
            _config(settings, out, model),
            require("datasets", "train").Dataset.from_dict({"prompt": [""] * settings.steps}),
            processing_class=tokenizer,
            peft_config=peft.LoraConfig(task_type="CAUSAL_LM", **lora) if settings.rank else None,
        )
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise ValueError(
                "Each process needs the whole model, to sample from it. Launch with --multi_gpu, "
                "and without FSDP or DeepSpeed. For a model that one card cannot hold, use verl."
            )
        for weight in self.model.parameters():
            if weight.requires_grad:  # bf16 would round most updates away. Passes stay in bf16
                weight.data = weight.data.float()
        self.remove_callback(transformers.PrinterCallback)
        self._source, self._settings, self._on_log = source, settings, on_log
        self._sampler = Sampler(self.model, tokenizer, settings.max_tokens, settings.temperature)
        self._latest_logprobs: Any = None
        self._latest_samples: Sequence[TrainingSample] = ()

    def _led(self, work: Callable[[BatchSource, Policy], Result], *seed: int) -> Result:
        """The first process does the work, and the others its orders. All get the result."""
        if self._source is None:
            while (order := processes.from_first())[0]:
                self._carry_out(*order)
            told: Result = order[1]
            return told
        chance = np.random.default_rng([self._settings.seed, *seed])

        def generate(prompts: list[list[int]]) -> list[Completion]:
            seeds = chance.integers(2**31, size=len(prompts)).tolist()
            return self._deal("_sample", list(zip(prompts, seeds, strict=True)))

        policy = Policy(generate, partial(self._deal, "_score"), self.processing_class)
        result = work(self._source, policy)
        processes.from_first(("", result))
        return result

    def _deal(self, method: str, items: Sequence[Any]) -> list[Any]:
        return self._carry_out(*processes.from_first((method, items)))

    def _carry_out(self, method: str, items: Sequence[Any]) -> list[Any]:
        count = self.accelerator.num_processes
        own = items[self.accelerator.process_index :: count]
        shares: list[Any] = processes.from_each(getattr(self, method)(own) if own else [])
        return [shares[place % count][place // count] for place in range(len(items))]

    def _sample(self, seeded: Sequence[tuple[list[int], int]]) -> Sequence[Completion]:
        prompts, seeds = zip(*seeded, strict=True)
        if not self.use_vllm:
            return self._sampler(prompts, seeds)
        ids, logprobs, *_ = self._generate_single_turn(list(prompts), None, {}, 1)
        return [Completion(*each) for each in zip(ids, logprobs, strict=True)]

    def _passes(self, segments: Sequence[Segment], models: int = 1) -> Iterator[list[int]]:
        """The places of the segments that go together through this many copies of the model."""
        sizes = [len(each.prompt_ids) + len(each.completion_ids) for each in segments]
        waiting = sorted(range(len(sizes)), key=lambda place: -sizes[place])
        while waiting:
            count = max(self._settings.tokens_per_pass // sizes[waiting[0]], 1) * models
            yield waiting[:count]
            del waiting[:count]

    def _own_batch(self, samples: Sequence[TrainingSample]) -> dict[str, Any]:
        """This process's share. TRL gathers figures by row, so a masked row fills a short one."""
        count = self.accelerator.num_processes
        own = samples[self.accelerator.process_index :: count]
        batch = self._batch([*own, samples[-1]][: math.ceil(len(samples) / count)])
        batch["tool_mask"][len(own) :] = 0
        return batch

    def _batch(self, samples: Sequence[TrainingSample]) -> dict[str, Any]:
        """Padding on the left would shift positions, so longer prompts spill into completions."""
        cut = min(len(sample.segment.prompt_ids) for sample in samples)

        def padded(values: Callable[[TrainingSample], Sequence[Any]], dtype: Any) -> Any:
            rows = [[0] * (len(e.segment.prompt_ids) - cut) + list(values(e)) for e in samples]
            width = max(map(len, rows))
            rows = [row + [0] * (width - len(row)) for row in rows]
            return torch.tensor(rows, dtype=dtype, device=self.accelerator.device)

        mask = padded(lambda sample: sample.segment.loss_mask, torch.long)
        ids = mask.new_zeros((len(samples), cut + mask.shape[1]))
        seen = torch.zeros_like(ids)
        for row, (segment, _) in enumerate(samples):
            tokens = ids.new_tensor(segment.prompt_ids + segment.completion_ids)
            ids[row, : len(tokens)], seen[row, : len(tokens)] = tokens, 1
        return {
            "prompt_ids": ids[:, :cut],
            "prompt_mask": seen[:, :cut],
            "completion_ids": ids[:, cut:],
            "completion_mask": seen[:, cut:],
            "tool_mask": mask,
            "advantages": padded(lambda sample: sample.advantages, torch.float32),
            "sampling_per_token_logps": padded(lambda each: each.segment.logprobs, torch.float32),
        }

    def _logprobs(self, model: Any, batch: dict[str, Any]) -> Any:
        ids, mask = (
            torch.cat([batch[f"prompt_{part}"], batch[f"completion_{part}"]], 1)
            for part in ("ids", "mask")
        )
        kept = batch["completion_ids"].shape[1]
        with torch.no_grad():
            return self._get_per_token_logps_and_entropies(model, ids, mask, kept)[0]

    def _score(self, segments: Sequence[Segment]) -> list[list[float]]:
        found: dict[int, list[float]] = {}
        for places in self._passes(segments):
            own = [segments[place] for place in places]
            batch = self._batch([TrainingSample(each, each.loss_mask) for each in own])
            for place, each, row in zip(
                places, own, self._logprobs(self.model, batch), strict=True
            ):
                start = len(each.prompt_ids) - batch["prompt_ids"].shape[1]
                found[place] = row[start : start + len(each.completion_ids)].tolist()
        return [found[place] for place in range(len(segments))]

    def _reference_logprobs(self, batch: dict[str, Any]) -> Any:
        if self.ref_model is not None:
            return self._logprobs(self.ref_model, batch)
        with self.model.disable_adapter():
            return self._logprobs(self.model, batch)

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: Any, mask: Any, kept: int, *arguments: Any, **options: Any
    ) -> Any:
        def past_shared_start(input_ids: Any, labels: Any, **inputs: Any) -> Any:
            prompts = input_ids[:, :-kept].tolist()
            shared, cached = read_shared(self.accelerator.unwrap_model(model), prompts)
            return model(
                input_ids=input_ids[:, shared:], labels=labels[:, shared:], **inputs, **cached
            )

        # Activation checkpointing, which a GPU has, computes layers again and so takes no cache.
        forward = model if self.args.activation_checkpointing else past_shared_start
        found = super()._get_per_token_logps_and_entropies(
            forward, ids, mask, kept, *arguments, **options
        )
        self._latest_logprobs = found[0].detach()
        return found

    def _prepare_inputs(self, batch: Any) -> Any:
        return batch

    @property
    def step_figures(self) -> list[dict[str, float]]:
        return [each for each in self.state.log_history if "loss" in each]

    @property
    def held_out_figures(self) -> list[dict[str, float]]:
        return [
            {name.removeprefix(HELD_OUT): value for name, value in each.items() if name != "epoch"}
            for each in self.state.log_history
            if "loss" not in each
        ]

    def _test(self) -> None:
        """With the same chances each time, so that scores differ by the weights alone."""
        figures = self._led(lambda source, policy: source.held_out(policy), 0, 2)
        super().log({HELD_OUT + name: value for name, value in figures.items()})

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        number, steps = self.state.global_step, self.step_figures
        earlier = steps[-1] if steps else {}
        if self._settings.eval_every and not number:
            self._test()
        samples, figures = self._led(lambda s, policy: s.step(number, policy, earlier), number, 1)
        sampled = sum(sum(sample.segment.loss_mask) for sample in samples)
        total = torch.tensor(float(sampled), device=self.accelerator.device)
        judged = [sample for sample in samples if any(sample.advantages)]
        useful = samples if self.beta else judged
        loss, drifts = torch.zeros_like(total), []
        passes = list(self._passes([e.segment for e in useful], self.accelerator.num_processes))
        for places in passes:
            batch = self._own_batch([useful[place] for place in places])
            if self.beta:
                batch["ref_per_token_logps"] = self._reference_logprobs(batch)
            is_last = places is passes[-1]  # gradients are added up across processes once
            with contextlib.nullcontext() if is_last else self.accelerator.no_sync(model):
                loss += super().training_step(model, batch | {"num_items_in_batch": total}, None)
            drift = (self._latest_logprobs - batch["sampling_per_token_logps"]) * batch["tool_mask"]
            drifts.append(drift.abs().max().item())
        figures |= {"sampled_tokens": sampled, "trained_segments": len(judged)}
        if drifts:
            figures["logprob_drift"] = max(processes.from_each(max(drifts)))
        for name, value in figures.items():
            self._metrics["train"][name] = [value]
        self._latest_samples = samples
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" not in logs:  # the summary at the end
            return
        super().log(logs, start_time)
        if self.is_world_process_zero():
            show_episodes(self, self._latest_samples)
        self._on_log(self.state.log_history[-1])
        number, every = self.state.global_step, self._settings.eval_every
        if every and (number % every == 0 or number == self._settings.steps):
            self._test()

    def _save_rng_state(self, output_dir: str) -> None:
        if self.is_world_process_zero():  # only it may write, and each step seeds its own sampling
            super()._save_rng_state(output_dir)
