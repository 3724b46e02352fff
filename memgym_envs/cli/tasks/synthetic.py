"""`memgym tasks dr` and `memgym tasks codeqa`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

from memgym_envs.cli import common, model_flags
from memgym_envs.harness.episodes import bare
from memgym_envs.tracks.task_files import report_path, tally
from memgym_envs.utils.outputs import DefaultPath


def make(
    context: typer.Context,
    out: Annotated[Path | None, common.out_option("The task file.", "TRACK-tasks.jsonl")] = None,
    count: Annotated[int, typer.Option(min=1, help="How many tasks.")] = 20,
    split: Annotated[str, typer.Option(help="train or test.")] = "train",
    seed: Annotated[int, typer.Option(min=0, help="The number of the first task.")] = 0,
    difficulty: Annotated[
        str, typer.Option(help="The preset: starter, easy, medium, standard or hard.")
    ] = "standard",
    length: Annotated[str | None, typer.Option(help="Tokens, such as 10K or 1M.")] = None,
    hops: Annotated[int | None, typer.Option(help="Facts for each question, 1 to 8.")] = None,
    chains: Annotated[int | None, typer.Option(help="The most chains in a question.")] = None,
    distractors: Annotated[float | None, typer.Option(help="The rate of near misses.")] = None,
    corrections: Annotated[float | None, typer.Option(help="The rate of corrections.")] = None,
    span: Annotated[int | None, typer.Option(help="One fact is held this many steps.")] = None,
    max_span: Annotated[int | None, typer.Option(help="No fact is held longer.")] = None,
    questions: Annotated[int | None, typer.Option(help="How many a task asks.")] = None,
    candidates: Annotated[
        int | None, typer.Option(help="The most chains that announced questions may be on.")
    ] = None,
    plain: Annotated[bool | None, typer.Option(help="Short pages in plain words.")] = None,
    repo: Annotated[
        list[str] | None, typer.Option(help="For codeqa: a folder or a distribution. Repeatable.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Runs the paper's checks too.")] = None,
    judge: Annotated[str | None, typer.Option(help="Judges the answers of --model.")] = None,
    keep_easy: Annotated[
        bool, typer.Option(help="Keep tasks that --model solves with every page in sight.")
    ] = False,
    paraphrase: Annotated[str | None, typer.Option(help="A model to reword the prose.")] = None,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    restart: common.Restart = False,
) -> None:
    """Write verified tasks, and a report of those rejected. A killed run resumes."""
    from memgym_envs.tracks.synthetic.dataset import Models, make_tasks

    env_id = common.find_env(str(context.info_name))
    place = out or DefaultPath(f"{context.info_name}-tasks.jsonl")
    if (judge or keep_easy) and not model:
        raise ValueError("--judge and --keep-easy belong to the checks of --model. Give that too.")
    shape = common.env_options(
        None,
        difficulty=difficulty,
        length=length,
        hops=hops,
        chains=chains,
        distractors=distractors,
        corrections=corrections,
        span=span,
        max_span=max_span,
        questions=questions,
        candidates=candidates,
        plain=plain,
        repo=repo or None,
    )
    with gym.make(env_id, **shape) as env:
        track: Any = bare(env).track
    loader = model_flags.RequestFlags(reasoning_tokens=reasoning_tokens, fields=field).loader()
    load = functools.cache(lambda name: loader(name) if name else None)
    with common.progress_bar() as update:
        report = make_tasks(
            track.generator,
            split.lower(),
            count,
            place,
            seed=seed,
            models=Models(load(model), load(judge), load(paraphrase), keep_easy),
            progress=lambda done: update("tasks", done, count),
            restart=restart,
        )
    out = Path(place)
    faults = tally(report["rejected"])
    rejected = f"Rejected: {faults or 'none'}. The report is in {report_path(out)}."
    if not (tokens := report["tokens"]):
        raise RuntimeError(f"No task passed the model's checks. {rejected}")
    lines = [
        f"Wrote {len(tokens)} of {count} tasks to {out}.",
        f"Tokens: {min(tokens):,} to {max(tokens):,}.",
        rejected,
    ]
    if paraphrase:
        lines.append(f"Reworded {report['reworded']} of {report['sentences']} sentences.")
    lines.append(f'Use them with gym.make("{env_id}", tasks="{out}", split="{split.lower()}").')
    common.console.print("\n".join(lines), soft_wrap=True)
