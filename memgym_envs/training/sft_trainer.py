"""Supervised training of a LoRA adapter, on the replies alone."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training.run import (
    FORMAT,
    VERSION,
    discard_checkpoints,
    settle_template,
    train_into,
)
from memgym_envs.training.tokenization import Dialogue
from memgym_envs.utils.imports import require
from memgym_envs.utils.journal import write_atomically
from memgym_envs.utils.outputs import RunOutput, claim


def _tokenised(example: Mapping[str, Any], tokenizer: Any) -> dict[str, list[int]]:
    prompt = Dialogue("", tokenizer).prompt(example["prompt"])
    text = example["completion"][0]["content"].encode(errors="replace").decode()
    reply = tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    return {"input_ids": [*prompt, *reply], "labels": [*reply, tokenizer.eos_token_id]}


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
    rows = [row for e in examples if len((row := _tokenised(e, tokenizer))["input_ids"]) <= window]
    if not rows:
        raise ValueError(f"No example fits the {window} tokens of {base}. Lower the budget.")
    targets = ATTENTION if settings["modules"] == "attention" else "all-linear"
    model = add_lora(model, settings["rank"], 2 * settings["rank"], targets, settings["seed"])

    class ReplyTrainer(LoraTrainer):
        """One example a pass, so that logits are computed for its reply only."""

        def compute_loss(self, model: Any, inputs: Any, **_: Any) -> Any:
            wanted = inputs["labels"][0]
            logits = model(inputs["input_ids"], logits_to_keep=len(wanted), use_cache=False).logits
            return torch.nn.functional.cross_entropy(logits[0, -len(wanted) :].float(), wanted)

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
