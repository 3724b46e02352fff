"""The loss, the schedule and the saved state of a scorer's training. Importing this loads torch."""

import json
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from memgym_envs.rm.lm.batching import Batches
from memgym_envs.rm.lm.causal import CausalScorer, LoraSettings
from memgym_envs.rm.lm.trainer import ATTENTION, LoraTrainer, add_lora
from memgym_envs.rm.rows import Row
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import Progress, write_atomically

torch = require("torch", "rm")

SAVE_EVERY_SECONDS = 60.0

Item = TypeVar("Item")


def class_weights(rows: Sequence[Row]) -> dict[bool, float]:
    counts = {label: sum(row.harmful == label for row in rows) for label in (True, False)}
    return {label: min(max(len(rows) / (2 * count), 1 / 3), 3) for label, count in counts.items()}


def batch_of(items: Sequence[Item], step: int, size: int, seed: int) -> list[Item]:
    """Each epoch has an order of its own, which a resumed run finds again."""
    places = [divmod(place, len(items)) for place in range(step * size, (step + 1) * size)]
    orders = {
        epoch: random.Random(f"{seed} {epoch}").sample(range(len(items)), len(items))
        for epoch in {epoch for epoch, _ in places}
    }
    return [items[orders[epoch][place]] for epoch, place in places]


class Lessons(Protocol):
    """What a scorer's model is trained on."""

    model: Any  # with its adapter

    def examples(self, step: int) -> Sequence[tuple[Any, bool, float]]:
        """Each one's tokens, whether its margin should be positive, and its weight."""

    def margins(self, batch: Sequence[Any]) -> Any: ...


class RowLessons:
    """A causal model reads whole rows."""

    def __init__(self, scorer: CausalScorer, rows: Sequence[Row]) -> None:
        self._scorer, self._rows, self._weights = scorer, rows, class_weights(rows)
        model, settings = scorer.engine.backbone.model, scorer.settings
        names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
        targets = ATTENTION if names.issuperset(ATTENTION) else "all-linear"
        self.model = add_lora(model, settings.rank, settings.alpha, targets, settings.seed)

    def rows_of(self, step: int) -> list[Row]:
        return batch_of(self._rows, step, self._scorer.settings.batch, self._scorer.settings.seed)

    def examples(self, step: int) -> list[tuple[Any, bool, float]]:
        self.model.train()
        return [
            (self._scorer.prompt(row.pair).tokens, not row.harmful, self._weights[row.harmful])
            for row in self.rows_of(step)
        ]

    def margins(self, batch: Sequence[Any]) -> Any:
        return self._scorer.engine.backbone.margins(batch)


class ScorerTrainer(LoraTrainer):
    """Weighted cross-entropy on a model's margins.

    Trainer's checkpoints hold pickles, so it keeps its state in one safetensors file, `state_file`.
    `fingerprint` tells the rows and the settings of the run that may resume from there.
    """

    def __init__(
        self,
        lessons: Lessons,
        settings: LoraSettings,
        folder: Path,
        state_file: Path,
        fingerprint: str,
        progress: Progress,
    ) -> None:
        self._lessons, self._settings, model = lessons, settings, lessons.model
        self._file, self._fingerprint, self._progress = state_file, fingerprint, progress
        self._batches = Batches(model.device.type)
        self.seconds, self.losses = 0.0, list[float]()  # a loss for each step, in earlier calls too
        super().__init__(model, folder, self._end_step, num_train_epochs=1, save_strategy="no")
        named = model.get_base_model().named_parameters()
        self._adapter = {name: each for name, each in named if each.requires_grad}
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

    def finish(self, folder: Path) -> dict[str, Any]:
        """Trains for what is left of the schedule, saves the adapter, and gives the figures."""
        if self.done < 1:
            self.train()
        (model := self._lessons.model).eval()
        model.peft_config["default"].base_model_name_or_path = self._settings.base
        model.save_pretrained(folder, save_embedding_layers=False)
        figures = {"steps": len(self.losses), "minutes": round(self.seconds / 60, 1)}
        return figures | {"losses": self.losses, "device": str(model.device)}

    def get_train_dataloader(self) -> Any:
        steps = range(len(self.losses), self._settings.steps)
        return torch.utils.data.DataLoader(steps, None, collate_fn=lambda step: {"step": step})

    def training_step(self, _model: Any, inputs: dict[str, int], *_: Any) -> Any:
        """In as many passes as the memory needs."""
        step, adapter = inputs["step"], list(self._adapter.values())
        prompts, labels, shares = zip(*self._lessons.examples(step), strict=True)
        torch.manual_seed(self._settings.seed + step)  # for a base that has dropout
        losses: list[float] = []

        def work(places: list[int]) -> None:
            margins = self._lessons.margins([prompts[place] for place in places])
            safe = margins.new_tensor([labels[place] for place in places])
            weights = margins.new_tensor([shares[place] for place in places])
            entropy = torch.nn.functional.binary_cross_entropy_with_logits
            loss = entropy(margins, safe, weights, reduction="sum") / len(prompts)
            # Not `backward`, which would leave half a gradient behind if memory ran out.
            for each, gradient in zip(adapter, torch.autograd.grad(loss, adapter), strict=True):
                each.grad = gradient if each.grad is None else each.grad + gradient
            losses.append(loss.item())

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
