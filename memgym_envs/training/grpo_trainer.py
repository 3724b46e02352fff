"""TRL's `GRPOTrainer`, with a row for each segment where it would have one for each episode."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.training.batches import BatchSource, Policy, TrainingSample
from memgym_envs.training.rollouts import Completion, Segment
from memgym_envs.training.sampling import Sampler
from memgym_envs.training.settings import TrainingSettings
from memgym_envs.utils.imports import require

torch, trl = require("torch", "train"), require("trl", "train")


def _config(settings: TrainingSettings, out: Path, model: Any) -> Any:
    on_cpu = model.device.type == "cpu"
    has_vllm = not on_cpu and settings.vllm_share > 0 and bool(importlib.util.find_spec("vllm"))
    return trl.GRPOConfig(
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
        use_cpu=on_cpu,
        bf16=model.dtype == torch.bfloat16,
        gradient_checkpointing=not on_cpu,
        dataloader_pin_memory=False,
        use_vllm=has_vllm,
        vllm_mode="colocate",
        vllm_gpu_memory_utilization=settings.vllm_share,
        vllm_importance_sampling_mode="token_truncate",
        logging_steps=1,
        save_steps=settings.save_every,
        save_total_limit=2,
        disable_tqdm=True,
        report_to="none",
    )


def _unused_reward(completions: Sequence[Any], **_: Any) -> list[None]:
    raise AssertionError("TRL wants a reward function, but the batch source gives the advantages.")


class SegmentTrainer(trl.GRPOTrainer):  # type: ignore[misc,name-defined]
    """The loss, the optimiser, the checkpoints and the route to vLLM are TRL's own."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        source: BatchSource,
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
        if self.accelerator.num_processes > 1:
            raise ValueError(
                "This trainer runs in one process. For several GPUs, use the verl loop."
            )
        self.remove_callback(transformers.PrinterCallback)
        self._source, self._settings, self._on_log = source, settings, on_log
        self._sampler = Sampler(self.model, tokenizer, settings.max_tokens, settings.temperature)
        self._latest_logprobs: Any = None

    def _sample(self, prompts: list[list[int]]) -> Sequence[Completion]:
        if not self.use_vllm:
            return self._sampler(prompts)
        ids, logprobs, *_ = self._generate_single_turn(prompts, None, {}, 1)
        return [Completion(*each) for each in zip(ids, logprobs, strict=True)]

    def _passes(self, segments: Sequence[Segment]) -> Iterator[list[int]]:
        """The places of the segments that go through the model together."""
        sizes = [len(each.prompt_ids) + len(each.completion_ids) for each in segments]
        waiting = sorted(range(len(sizes)), key=lambda place: -sizes[place])
        while waiting:
            count = max(self._settings.tokens_per_pass // sizes[waiting[0]], 1)
            yield waiting[:count]
            del waiting[:count]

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

    def _get_per_token_logps_and_entropies(self, *arguments: Any, **options: Any) -> Any:
        found = super()._get_per_token_logps_and_entropies(*arguments, **options)
        self._latest_logprobs = found[0].detach()
        return found

    def _prepare_inputs(self, batch: Any) -> Any:
        return batch

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        number, history = self.state.global_step, self.state.log_history
        torch.manual_seed(self._settings.seed * 2**31 + number)
        policy = Policy(self._sample, self._score, self.processing_class)
        samples, figures = self._source.step(number, policy, history[-1] if history else {})
        sampled = sum(sum(sample.segment.loss_mask) for sample in samples)
        total = torch.tensor(float(sampled), device=self.accelerator.device)
        judged = [sample for sample in samples if any(sample.advantages)]
        useful = samples if self.beta else judged
        loss, drifts = torch.zeros_like(total), []
        for places in self._passes([sample.segment for sample in useful]):
            batch = self._batch([useful[place] for place in places])
            if self.beta:
                batch["ref_per_token_logps"] = self._reference_logprobs(batch)
            loss += super().training_step(model, batch | {"num_items_in_batch": total}, None)
            drift = (self._latest_logprobs - batch["sampling_per_token_logps"]) * batch["tool_mask"]
            drifts.append(drift.abs().max().item())
        figures |= {"sampled_tokens": sampled, "trained_segments": len(judged)}
        for name, value in (figures | ({"logprob_drift": max(drifts)} if drifts else {})).items():
            self._metrics["train"][name] = [value]
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:  # and not the summary at the end
            super().log(logs, start_time)
            self._on_log(self.state.log_history[-1])
