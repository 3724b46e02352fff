"""Supervised training through LoRA, on the replies alone."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from memgym_envs.models.chat_template import ChatTemplate
from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training import processes
from memgym_envs.training.run import (
    FORMAT,
    VERSION,
    discard_checkpoints,
    refuse_adapter,
    settle_template,
    train_into,
    whole_model,
)
from memgym_envs.training.sampling import stop_tokens
from memgym_envs.training.tokenization import Dialogue
from memgym_envs.utils.digests import data_digest
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import RunOutput, claim


def _tokenised(example: Mapping[str, Any], tokenizer: Any, end: int) -> dict[str, list[int]]:
    prompt = Dialogue("", tokenizer).prompt(example["prompt"])
    text = example["completion"][0]["content"].encode(errors="replace").decode()
    reply = tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    return {"input_ids": [*prompt, *reply], "labels": [*reply, end]}


def train_adapter(
    base: str,
    examples: Sequence[Mapping[str, Any]],
    out: Path,
    settings: Mapping[str, Any],
    progress: Callable[[int, int], None],
    within: RunOutput | None = None,
) -> None:
    """The base is loaded anew and never written. The same call resumes a killed run.

    `within` is a run that `out` is a part of.
    """
    with claim(within or out, "train", {"model": base, **settings}) as output:
        _train(base, examples, out, settings, progress, output)


def train_model(
    base: str,
    examples: Sequence[Mapping[str, Any]],
    out: StrPath,
    settings: Mapping[str, Any],
    device: str = "auto",
    restart: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
    inputs: Any = (),
) -> dict[str, Any]:
    """Writes a whole model, with its adapter merged in, so that more training can start from it.

    Returns what `training.json` holds. The same call resumes a killed run.
    """
    if processes.count() > 1:
        raise ValueError("Supervised training runs in one process. Start it without a launcher.")
    base = whole_model(base, out)
    fixed = {"model": base, "method": "sft", "data": data_digest(examples), **settings}
    with claim(out, "train", fixed, [inputs, Path(base, "config.json")], restart) as output:
        adapter = output.folder / "adapter"
        refuse_adapter(base)
        if len(output.journal.done) == 1 and not output.is_repeat:  # no step is this run's yet
            output.discard(output.files("adapter/*"))

        def note(done: int, total: int) -> None:
            output.journal.add(str(done), {})
            progress(done, total)

        if not (adapter / "training.json").exists():
            _train(base, examples, adapter, {**settings, "device": device}, note, output)
        weights = "fp32" if settings["weights"] == "fp32" else "bf16"
        model, tokenizer = load_causal(base, device, weights)
        settle_template(tokenizer)
        adapted = require("peft", "rm").PeftModel.from_pretrained(model, adapter)
        adapted.merge_and_unload().save_pretrained(output.staged)
        tokenizer.save_pretrained(output.staged)
        record: dict[str, Any] = json.loads((adapter / "training.json").read_text())
        record["settings"] = output.settings
        output.write({"training.json": json.dumps(record, indent=1)}, last="training.json")
        output.discard(output.stale("*") - set(output.files("adapter/*")))
        output.finish()
    return record


def _train(
    base: str,
    examples: Sequence[Mapping[str, Any]],
    out: Path,
    settings: Mapping[str, Any],
    progress: Callable[[int, int], None],
    output: RunOutput,
) -> None:
    from memgym_envs.rm.lm.trainer import ATTENTION, LoraTrainer, add_lora

    torch = require("torch", "rm")
    base = str(Path(base).resolve()) if Path(base).is_dir() else base  # the adapter names it
    model, tokenizer = load_causal(base, settings["device"], settings["weights"])
    settle_template(tokenizer)
    window = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 30)
    end = ChatTemplate(tokenizer).end_of_turn(stop_tokens(model, tokenizer))
    tokenised = (_tokenised(example, tokenizer, end) for example in examples)
    if not (rows := [row for row in tokenised if len(row["input_ids"]) <= window]):
        raise ValueError(f"No example fits the {window} tokens of {base}. Lower the budget.")
    targets = ATTENTION if settings["modules"] == "attention" else "all-linear"
    model = add_lora(model, settings["rank"], 2 * settings["rank"], targets, settings["seed"])

    # A mean within each reply would weigh an empty one's single token as a whole note, and so
    # teach a model never to write.
    usual_length = fmean(len(row["labels"]) for row in rows)

    class ReplyTrainer(LoraTrainer):
        """One example a pass, so that logits are computed for its reply only."""

        def compute_loss(self, model: Any, inputs: Any, **_: Any) -> Any:
            wanted = inputs["labels"][0]
            logits = model(inputs["input_ids"], logits_to_keep=len(wanted), use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits[0, -len(wanted) :].float(), wanted)
            return loss * len(wanted) / usual_length

    trainer: LoraTrainer = ReplyTrainer(
        model,
        output.staged,
        lambda: progress(trainer.state.global_step, trainer.state.max_steps),
        seed=settings["seed"],
        num_train_epochs=settings["epochs"],
        learning_rate=settings["learning_rate"],
        lr_scheduler_type="cosine",
        warmup_steps=max(len(rows) * settings["epochs"] // settings["batch"] // 20, 1),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=settings["batch"],
        save_steps=10,
    )
    trainer.train_dataset = rows
    try:
        train_into(trainer, output, out)
    except torch.OutOfMemoryError:
        raise ValueError("Training ran out of memory. Lower the rank, or use nf4.") from None
    model.save_pretrained(output.staged, save_embedding_layers=False)
    tokenizer.save_pretrained(output.staged)
    record = {"format": FORMAT, "version": VERSION, "settings": {"model": base, **settings}}
    record |= {"examples": len(rows), "steps": trainer.state.log_history}
    write_atomically(output.staged / "training.json", json.dumps(record, indent=1))
    output.take(out, last="training.json")  # it marks a whole adapter
    discard_checkpoints(output, out)
