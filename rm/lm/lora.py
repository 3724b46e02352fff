"""Training a language model with LoRA to judge compressions."""

import contextlib
import hashlib
import json
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.protocols import Progress
from memgym_envs.rm.calibration import calibrate
from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.batching import Batches
from memgym_envs.rm.lm.causal import CausalScorer, LoraSettings, save_settings
from memgym_envs.rm.loading import SETTINGS_FILE
from memgym_envs.rm.model_card import card_for, write_card
from memgym_envs.rm.rows import Row
from memgym_envs.rm.training_set import TrainingSet, sample
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import RunOutput, claim

SAVE_EVERY_SECONDS = 60.0
STATE = Path(".training", "state.safetensors")
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
_CHUNK = 64


def class_weights(rows: Sequence[Row]) -> dict[bool, float]:
    counts = {label: sum(row.harmful == label for row in rows) for label in (True, False)}
    return {label: min(max(len(rows) / (2 * count), 1 / 3), 3) for label, count in counts.items()}


def _fingerprint(rows: Sequence[Row], settings: LoraSettings) -> str:
    sizes = [(row.task, row.harmful, sum(len(text_of(m)) for m in row.after)) for row in rows]
    fixed = settings.model_dump(exclude={"calibration_rows"})
    return hashlib.sha256(json.dumps([fixed, sizes]).encode()).hexdigest()


class _Run:
    """All that a resumed run needs is the adapter, the optimiser, the step and the time used."""

    def __init__(self, rows: Sequence[Row], settings: LoraSettings, device: str, out: Path) -> None:
        torch, peft = require("torch", "rm"), require("peft", "rm")
        self.rows, self.settings, self.path = rows, settings, out / STATE
        self.weights, self.fingerprint = class_weights(rows), _fingerprint(rows, settings)
        self.step, self.seconds, self.losses = 0, 0.0, list[float]()
        self.backbone = Backbone(settings.base, device, settings.weights)
        self.scorer = CausalScorer(self.backbone, settings, str(out))
        model = self.backbone.model
        names = {name.rpartition(".")[2] for name, _ in model.named_modules()}
        targets = ATTENTION if names.issuperset(ATTENTION) else "all-linear"
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=settings.rank,
            lora_alpha=settings.alpha,
            target_modules=targets,
        )
        torch.manual_seed(settings.seed)
        self.adapted = peft.get_peft_model(model, config)
        if self.backbone.device != "cpu" and model.supports_gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        self.learnt = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.optimiser = torch.optim.AdamW(self.learnt.values(), weight_decay=0)
        self.batches = Batches(self.backbone.device)
        if self.path.exists():
            self._load()

    @property
    def done(self) -> float:
        """The share of the schedule."""
        limit = 60 * (self.settings.minutes or math.inf)
        return max(self.step / self.settings.steps, self.seconds / limit)

    def rows_of(self, step: int) -> list[Row]:
        count, size = len(self.rows), self.settings.batch
        places = [divmod(place, count) for place in range(step * size, (step + 1) * size)]
        orders = {
            epoch: random.Random(f"{self.settings.seed} {epoch}").sample(range(count), count)
            for epoch in {epoch for epoch, _ in places}
        }
        return [self.rows[orders[epoch][place]] for epoch, place in places]

    def _learning_rate(self) -> float:
        settings, done = self.settings, self.done + 0.5 / self.settings.steps
        if done < settings.warm_up:
            return settings.learning_rate * done / settings.warm_up
        cooled = min((done - settings.warm_up) / (1 - settings.warm_up), 1)
        return settings.learning_rate * (1 + math.cos(math.pi * cooled)) / 2

    def take_step(self) -> None:
        torch, began = require("torch", "rm"), time.monotonic()
        rows, learnt = self.rows_of(self.step), list(self.learnt.values())
        prompts = [self.scorer.prompt(row.pair).tokens for row in rows]
        torch.manual_seed(self.settings.seed + self.step)  # for a base that has dropout
        losses: list[float] = []

        def work(places: list[int]) -> None:
            margins = self.backbone.margins([prompts[place] for place in places])
            safe = margins.new_tensor([not rows[place].harmful for place in places])
            weights = margins.new_tensor([self.weights[rows[place].harmful] for place in places])
            entropy = torch.nn.functional.binary_cross_entropy_with_logits
            loss = entropy(margins, safe, weights, reduction="sum") / len(rows)
            # Not `backward`, which would leave half a gradient behind if memory ran out.
            for each, gradient in zip(learnt, torch.autograd.grad(loss, learnt), strict=True):
                each.grad = gradient if each.grad is None else each.grad + gradient
            losses.append(loss.item())

        self.backbone.model.train()
        self.batches.run([len(each) for each in prompts], work)
        if not math.isfinite(sum(losses)):
            raise RuntimeError(f"The loss is {sum(losses)} at step {self.step}. Lower the rate.")
        torch.nn.utils.clip_grad_norm_(learnt, 1.0)
        self.optimiser.param_groups[0]["lr"] = self._learning_rate()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.losses.append(round(sum(losses), 4))
        self.step, self.seconds = self.step + 1, self.seconds + time.monotonic() - began

    def save(self) -> None:
        tensors = {
            f"{name}:{part}": tensor.detach().cpu().contiguous()
            for name, each in self.learnt.items()
            for part, tensor in {"value": each, **self.optimiser.state[each]}.items()
        }
        facts = json.dumps([self.fingerprint, self.step, self.seconds, self.losses])
        write_atomically(
            self.path, require("safetensors.torch", "rm").save(tensors, {"run": facts})
        )

    def _load(self) -> None:
        with require("safetensors", "rm").safe_open(self.path, "pt") as file:
            fingerprint, self.step, self.seconds, self.losses = json.loads(file.metadata()["run"])
            if fingerprint != self.fingerprint:
                raise ValueError(
                    f"{self.path.parent} holds an unfinished run with other rows or settings. "
                    "Repeat those to resume it, or discard it with --restart."
                )
            for name, each in self.learnt.items():
                each.data.copy_(file.get_tensor(f"{name}:value"))
                moments = {k: file.get_tensor(f"{name}:{k}") for k in ("exp_avg", "exp_avg_sq")}
                state = {part: tensor.to(each.device) for part, tensor in moments.items()}
                self.optimiser.state[each] = state | {"step": file.get_tensor(f"{name}:step")}


def _card_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SETTINGS_FILE).read_text())["card"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def train(
    material: TrainingSet,
    settings: LoraSettings,
    out: StrPath,
    device: str = "auto",
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    """Writes a checkpoint to `out`, and returns its card. The same call resumes a killed run."""
    with claim(out, "rm train", with_whole_path(settings).model_dump()) as output:
        return _train(material, with_whole_path(settings), output, device, progress)


def with_whole_path(settings: LoraSettings) -> LoraSettings:
    """The adapter names its base."""
    base = Path(settings.base)
    return settings.model_copy(update={"base": str(base.resolve())}) if base.is_dir() else settings


def _train(
    material: TrainingSet,
    settings: LoraSettings,
    output: RunOutput,
    device: str,
    progress: Progress,
) -> dict[str, Any]:
    out = output.folder
    if settings.base == str(out.resolve()) and (out / "config.json").exists():
        raise ValueError(f"{out} holds the base model. Choose another --out.")
    if output.restart:
        (out / STATE).unlink(missing_ok=True)
    held_out = sample(material.calibration, settings.calibration_rows, settings.seed)
    if len({row.harmful for row in held_out}) < 2:
        raise ValueError(f"{len(held_out)} calibration rows have one label only. Use more.")
    run, saved = _Run(material.train, settings, device, out), time.monotonic()
    finished = {} if output.restart else _card_in(out)
    if finished.get("run", {}).get("fingerprint") == run.fingerprint:
        return finished
    while run.done < 1:
        run.take_step()
        if run.done >= 1 or time.monotonic() - saved >= SAVE_EVERY_SECONDS:
            run.save()
            saved = time.monotonic()
        recent = np.mean(run.losses[-20:])
        progress(
            f"training, loss {recent:.3f}", run.step, max(round(run.step / run.done), run.step)
        )

    run.backbone.model.eval()
    margins: list[float] = []
    while len(margins) < len(held_out):
        margins += run.scorer.margins([r.pair for r in held_out[len(margins) :][:_CHUNK]]).tolist()
        progress("calibrating", len(margins), len(held_out))
    seen = list({id(r): r for step in range(run.step) for r in run.rows_of(step)}.values())
    calibration = calibrate(seen, held_out, np.array(margins))
    card = card_for(seen, held_out, calibration, np.array(margins))
    card["run"] = {"steps": run.step, "minutes": round(run.seconds / 60, 1), "losses": run.losses}
    card["run"] |= {"device": run.backbone.device, "fingerprint": run.fingerprint}
    run.adapted.save_pretrained(output.staged, save_embedding_layers=False)
    write_card(output.staged, card, calibration, settings.model_dump())
    save_settings(output.staged, settings, calibration, card)
    output.discard([out / SETTINGS_FILE])  # an earlier scorer's, which no longer fits
    output.take(last=SETTINGS_FILE)  # it marks a whole checkpoint
    output.finish()
    run.path.unlink()
    with contextlib.suppress(OSError):  # someone has put a file there
        run.path.parent.rmdir()
    return card
