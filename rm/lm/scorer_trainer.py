"""The loss, the schedule and the saved state of a scorer's training. Importing this loads torch."""

import json
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memgym_envs.rm.lm.batching import Batches
from memgym_envs.rm.lm.causal import CausalScorer
from memgym_envs.rm.lm.trainer import ATTENTION, LoraTrainer, add_lora
from memgym_envs.rm.rows import Row
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Progress, write_atomically

torch = require("torch", "rm")

SAVE_EVERY_SECONDS = 60.0


def class_weights(rows: Sequence[Row]) -> dict[bool, float]:
    counts = {label: sum(row.harmful == label for row in rows) for label in (True, False)}
    return {label: min(max(len(rows) / (2 * count), 1 / 3), 3) for label, count in counts.items()}


class ScorerTrainer(LoraTrainer):
    """Weighted cross-entropy on the margin between the two label tokens.

    Trainer's checkpoints hold pickles, so it keeps its state in one safetensors file, `state_file`.
    `fingerprint` tells the rows and the settings of the run that may resume from there.
    """

    def __init__(
        self,
        scorer: CausalScorer,
        rows: Sequence[Row],
        folder: Path,
        state_file: Path,
        fingerprint: str,
        progress: Progress,
    ) -> None:
        self._scorer, self._backbone = scorer, scorer.engine.backbone
        self._rows, self._weights = rows, class_weights(rows)
        self._file, self._fingerprint, self._progress = state_file, fingerprint, progress
        self._batches = Batches(scorer.device)
        self.seconds, self.losses = 0.0, list[float]()  # a loss for each step, in earlier calls too
        self._settings = settings = scorer.settings
        model = self._backbone.model
        names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
        targets = ATTENTION if names.issuperset(ATTENTION) else "all-linear"
        adapted = add_lora(model, settings.rank, settings.alpha, targets, settings.seed)
        super().__init__(adapted, folder, self._end_step, num_train_epochs=1, save_strategy="no")
        self._adapter = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.optimizer = torch.optim.AdamW(
            self._adapter.values(), settings.learning_rate, weight_decay=0
        )
        if state_file.exists():
            self._load_state()
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self._schedule)
        self._stepped_at = self._saved_at = time.monotonic()

    @property
    def done(self) -> float:
        """The share of the schedule, in steps or in minutes."""
        limit = 60 * (self._settings.minutes or math.inf)
        return max(len(self.losses) / self._settings.steps, self.seconds / limit)

    def _schedule(self, _: int) -> float:
        warm_up, done = self._settings.warm_up, self.done + 0.5 / self._settings.steps
        if done < warm_up:
            return done / warm_up
        return (1 + math.cos(math.pi * min((done - warm_up) / (1 - warm_up), 1))) / 2

    def rows_of(self, step: int) -> list[Row]:
        count, size = len(self._rows), self._settings.batch
        places = [divmod(place, count) for place in range(step * size, (step + 1) * size)]
        orders = {
            epoch: random.Random(f"{self._settings.seed} {epoch}").sample(range(count), count)
            for epoch in {epoch for epoch, _ in places}
        }
        return [self._rows[orders[epoch][place]] for epoch, place in places]

    def get_train_dataloader(self) -> Any:
        steps = range(len(self.losses), self._settings.steps)
        return torch.utils.data.DataLoader(steps, None, collate_fn=lambda step: {"step": step})

    def training_step(self, model: Any, inputs: dict[str, int], *_: Any) -> Any:
        """In as many passes as the memory needs."""
        rows, adapter = self.rows_of(step := inputs["step"]), list(self._adapter.values())
        prompts = [self._scorer.prompt(row.pair).tokens for row in rows]
        torch.manual_seed(self._settings.seed + step)  # for a base that has dropout
        losses: list[float] = []

        def work(places: list[int]) -> None:
            margins = self._backbone.margins([prompts[place] for place in places])
            safe = margins.new_tensor([not rows[place].harmful for place in places])
            weights = margins.new_tensor([self._weights[rows[place].harmful] for place in places])
            entropy = torch.nn.functional.binary_cross_entropy_with_logits
            loss = entropy(margins, safe, weights, reduction="sum") / len(rows)
            # Not `backward`, which would leave half a gradient behind if memory ran out.
            for each, gradient in zip(adapter, torch.autograd.grad(loss, adapter), strict=True):
                each.grad = gradient if each.grad is None else each.grad + gradient
            losses.append(loss.item())

        model.train()
        self._batches.run([len(each) for each in prompts], work)
        if not math.isfinite(total := sum(losses)):
            raise RuntimeError(f"The loss is {total} at step {step}. Lower the rate.")
        self.losses.append(round(total, 4))
        self.seconds += (now := time.monotonic()) - self._stepped_at
        self._stepped_at = now
        return torch.tensor(total, device=self.args.device)

    def _end_step(self) -> None:
        self.control.should_training_stop = self.done >= 1
        if self.done >= 1 or time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self._save_state()
        step, recent = len(self.losses), np.mean(self.losses[-20:])
        self._progress(f"training, loss {recent:.3f}", step, max(round(step / self.done), step))

    def _save_state(self) -> None:
        tensors = {
            f"{name}:{part}": tensor.detach().cpu().contiguous()
            for name, each in self._adapter.items()
            for part, tensor in {"value": each, **self.optimizer.state[each]}.items()
        }
        run = json.dumps([self._fingerprint, len(self.losses), self.seconds, self.losses])
        write_atomically(self._file, require("safetensors.torch", "rm").save(tensors, {"run": run}))
        self._saved_at = time.monotonic()

    def _load_state(self) -> None:
        with require("safetensors", "rm").safe_open(self._file, "pt") as file:
            fingerprint, _, self.seconds, self.losses = json.loads(file.metadata()["run"])
            if fingerprint != self._fingerprint:
                raise ValueError(
                    f"{self._file.parent} holds an unfinished run with other rows or settings. "
                    "Repeat those to resume it, or discard it with --restart."
                )
            for name, each in self._adapter.items():
                each.data.copy_(file.get_tensor(f"{name}:value"))
                moments = {k: file.get_tensor(f"{name}:{k}") for k in ("exp_avg", "exp_avg_sq")}
                state = {part: tensor.to(each.device) for part, tensor in moments.items()}
                self.optimizer.state[each] = state | {"step": file.get_tensor(f"{name}:step")}
