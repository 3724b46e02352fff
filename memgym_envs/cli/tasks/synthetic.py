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
    out: Annotated[
        Path | None, common.out_option("Write the tasks to this file.", "TRACK-tasks.jsonl")
    ] = None,
    count: Annotated[int, typer.Option(min=1, help="Generate this many tasks.")] = 20,
    split: Annotated[
        str, typer.Option(help="Generate tasks for this split: train or test.")
    ] = "train",
    seed: Annotated[
        int,
        typer.Option(
            min=0, help="Number the tasks from this number. Different numbers give different tasks."
        ),
    ] = 0,
    difficulty: Annotated[
        str,
        typer.Option(
            help="Take the defaults of the options below from this preset: starter, easy, medium, "
            "standard or hard."
        ),
    ] = "standard",
    length: Annotated[
        str | None,
        typer.Option(help="Make each task about this many tokens long, such as 10K or 1M."),
    ] = None,
    hops: Annotated[
        int | None, typer.Option(help="Make a question need this many linked facts, from 1 to 8.")
    ] = None,
    chains: Annotated[
        int | None,
        typer.Option(help="Divide a question's facts among at most this many chains, from 1 to 4."),
    ] = None,
    distractors: Annotated[
        float | None,
        typer.Option(
            help="Add misleading claims at this rate, from 0 to 0.9. At 0.5, each fact gets about "
            "one denied claim or claim about a similar name."
        ),
    ] = None,
    corrections: Annotated[
        float | None,
        typer.Option(
            help="Make each fact replace an older claim with this probability, from 0 to 1."
        ),
    ] = None,
    span: Annotated[
        int | None,
        typer.Option(
            help="Show one fact of each question at least this many steps before it is needed."
        ),
    ] = None,
    max_span: Annotated[
        int | None,
        typer.Option(
            help="Show no fact more than this many steps before it is needed. By default there is "
            "no limit."
        ),
    ] = None,
    questions: Annotated[
        int | None, typer.Option(help="Ask this many questions in each task, from 1 to 16.")
    ] = None,
    candidates: Annotated[
        int | None,
        typer.Option(
            help="Announce the forms of the questions, and include up to this many chains of "
            "facts that they could ask about."
        ),
    ] = None,
    plain: Annotated[
        bool | None, typer.Option(help="Write short pages in plain words, for a small model.")
    ] = None,
    repo: Annotated[
        list[str] | None,
        typer.Option(
            help="For codeqa, take the code from this folder or installed package. You can repeat "
            "this option."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="Have this language model try each task, and reject those that it solves without "
            "memory or cannot solve from the facts."
        ),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(help="Have this language model judge the answers of --model.")
    ] = None,
    keep_easy: Annotated[
        bool,
        typer.Option(
            help="Keep the tasks that --model solves when it sees every page at once. By default "
            "they are rejected."
        ),
    ] = False,
    paraphrase: Annotated[
        str | None, typer.Option(help="Have this language model reword the text of the tasks.")
    ] = None,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    restart: common.Restart = False,
) -> None:
    """Generate question-answering tasks for DR or CodeQA.

    Every task is checked, and a report says why any were rejected. Run the same command again to
    resume an interrupted run.
    """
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
