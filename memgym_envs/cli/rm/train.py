"""`memgym rm train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from memgym_envs import rm
from memgym_envs.cli import common
from memgym_envs.cli.rm import Device
from memgym_envs.cli.rm import label as rm_label
from memgym_envs.rm.encoder.scorer import EncoderSettings
from memgym_envs.rm.lite import training
from memgym_envs.rm.lite.scorer import SHIPPED
from memgym_envs.rm.lm import lora
from memgym_envs.rm.lm.backbone import check_base
from memgym_envs.rm.lm.causal import LoraSettings
from memgym_envs.rm.loading import SETTINGS_FILE
from memgym_envs.rm.rows import rows_file
from memgym_envs.rm.training_set import choose_training_set
from memgym_envs.utils.imports import require
from memgym_envs.utils.outputs import DefaultPath, claim
from memgym_envs.utils.validation import complaint

_DEFAULTS = LoraSettings()


def _setting(name: str, text: str) -> Any:
    return typer.Option(
        help=f"{text} For a causal model, the default is {getattr(_DEFAULTS, name)}."
    )


def train(
    rows: Annotated[
        list[Path] | None,
        typer.Argument(help="Train on these rows, which `memgym rm label` wrote."),
    ] = None,
    label: Annotated[
        bool,
        typer.Option(
            help="First make labelled rows from the environments, and save them in the folder "
            "rows inside --out."
        ),
    ] = False,
    base: Annotated[
        str | None,
        _setting(
            "base",
            "Train this kind of scorer: memrm, lite (the default if you give only --logs), "
            "or a causal language model named by its Hugging Face id or folder.",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="With --base memrm, start from this entailment model. The default is "
            f"{EncoderSettings().base}."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        common.out_option("Write the trained scorer to this folder.", "runs/memrm or runs/lite"),
    ] = None,
    hold_out_track: Annotated[
        list[str] | None,
        typer.Option(
            help="Leave this environment's rows out of training, so that you can test on them. "
            "You can repeat this option."
        ),
    ] = None,
    hold_out_strategy: Annotated[
        list[str] | None,
        typer.Option(
            help="Leave the rows of this strategy or perturbation out of training. You can repeat "
            "this option."
        ),
    ] = None,
    weights: Annotated[
        str | None, _setting("weights", "Load the base model's weights as nf4, bf16 or fp32.")
    ] = None,
    max_tokens: Annotated[
        int | None, _setting("max_tokens", "Limit each input to this many tokens.")
    ] = None,
    steps: Annotated[int | None, _setting("steps", "Train for this many optimiser steps.")] = None,
    minutes: Annotated[
        float | None,
        typer.Option(help="End training after this many minutes, even if steps remain."),
    ] = None,
    batch: Annotated[
        int | None, _setting("batch", "Use this many examples in each optimiser step.")
    ] = None,
    learning_rate: Annotated[
        float | None, _setting("learning_rate", "Use this peak learning rate.")
    ] = None,
    rank: Annotated[int | None, _setting("rank", "Train a LoRA adapter of this rank.")] = None,
    calibration_rows: Annotated[
        int | None, _setting("calibration_rows", "Calibrate the scores on at most this many rows.")
    ] = None,
    device: Device = "auto",
    logs: rm_label.Logs = None,
    drops: rm_label.Drops = 40,
    corpus: rm_label.Corpus = None,
    seed: common.Seed = 0,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
) -> None:
    """Train your own MEMRM scorer.

    Give it labelled rows, or have it make them with --label, --logs or --corpus. Run the same
    command again to resume an interrupted run, except with --base lite.
    """
    if not (rows or label or logs or corpus):
        raise ValueError("Name what to train on: ROWS, --logs, --corpus or --label.")
    base = base or (_DEFAULTS.base if rows or label or corpus else "lite")
    given = {"weights": weights, "max_tokens": max_tokens, "steps": steps, "minutes": minutes}
    given |= {"batch": batch, "learning_rate": learning_rate, "rank": rank}
    given = {
        k: v for k, v in (given | {"calibration_rows": calibration_rows}).items() if v is not None
    }
    is_lite, is_encoder = base.lower() == "lite", base.lower() == "memrm"
    if encoder and not is_encoder:
        raise ValueError("--encoder is for --base memrm.")
    kind, base = (EncoderSettings, encoder) if is_encoder else (LoraSettings, base)
    place = out or DefaultPath("runs/lite" if is_lite else "runs/memrm")
    if (other := Path(place) / (SETTINGS_FILE if is_lite else SHIPPED.name)).exists():
        raise ValueError(f"{other} is a scorer of the other kind. Choose another --out.")
    command = "rm train --base lite" if is_lite else "rm train"
    chosen: dict[str, Any] = {"rows": [rows_file(each).resolve() for each in rows or ()]}
    chosen |= {"logs": [each.resolve() for each in logs or ()], "drops": drops, "label": label}
    chosen |= {"held_out": [hold_out_track, hold_out_strategy], "seed": seed}
    chosen |= {"corpus": corpus.resolve()} if corpus else {}
    if is_lite and given:
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} is for a language model.")
    try:
        settings = kind.model_validate({"seed": seed, **given} | ({"base": base} if base else {}))
    except ValidationError as error:
        raise ValueError(f"{complaint(error)}.") from None

    chosen |= {} if is_lite else lora.with_whole_path(settings).model_dump()
    with claim(place, command, chosen, restart=restart) as output:
        require("sklearn", "rm")
        require("torch", "rm")
        if not is_lite:
            check_base(settings.base, device)  # before any long labelling
        out, rows = output.folder, rows or []
        if label or logs or corpus:
            if rows_file(out / "rows").resolve() in chosen["rows"]:
                raise ValueError(f"Labelling would replace {out / 'rows'}. Choose another --out.")
            options: dict[str, Any] = {"seed": seed, "workers": workers, "restart": restart}
            options["corpus"] = corpus
            from_tracks = rm_label.ROWS if label else 0
            rm_label.label(out / "rows", from_tracks, logs=logs, drops=drops, **options)
            rows = [*rows, out / "rows"]
        training_set = choose_training_set(
            rm.read_rows(*rows), hold_out_track or (), hold_out_strategy or ()
        )
        with common.progress_bar() as update:
            if is_lite:
                model = training.train(training_set, seed, update)
                model.save(output.staged / SHIPPED.name)
                output.take()
                output.finish()
                card = model.card
            elif isinstance(settings, EncoderSettings):
                from memgym_envs.rm.encoder.training import train as train_memrm

                card = train_memrm(training_set, settings, output, device, update)
            else:
                card = lora.train(training_set, settings, output, device, update)
    figures = card["calibration_split"]
    common.console.print(
        f"\nTrained on {card['trained_on']['rows']:,} rows. On the calibration split, AUROC is "
        f"{figures['auroc']:.3f}, and {figures['coverage']:.0%} of the scores are trusted.\n"
        f"Test it with: memgym rm eval {' '.join(map(str, rows))} --scorer {out}\n"
        f'Use it with MemRMReward(env, "{out}").',
        soft_wrap=True,
    )
