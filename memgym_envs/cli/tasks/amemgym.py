"""`memgym tasks amemgym`."""

from pathlib import Path
from typing import Annotated

import typer

from memgym_envs import models
from memgym_envs.cli import common, model_flags
from memgym_envs.utils.outputs import DefaultPath


def make(
    out: Annotated[
        Path | None,
        common.out_option(
            "Write the users to this file, as JSON Lines, or as one list if its name ends in "
            ".json.",
            "amemgym-tasks.jsonl",
        ),
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=1000, help="Generate this many users. Each user is one task.")
    ] = 20,
    split: Annotated[
        str, typer.Option(help="Generate users for this split: train or test.")
    ] = "train",
    seed: Annotated[
        int,
        typer.Option(
            min=0, help="Number the users from this number. Different numbers give different users."
        ),
    ] = 0,
    difficulty: Annotated[
        str | None,
        typer.Option(
            help="Take the defaults of the options below from this preset: starter, paper or "
            "standard. The default is standard, or paper with --model."
        ),
    ] = None,
    periods: Annotated[
        int | None, typer.Option(help="Follow each user for this many periods after the first one.")
    ] = None,
    questions: Annotated[
        int | None, typer.Option(help="Ask this many questions after each period.")
    ] = None,
    choices: Annotated[
        int | None, typer.Option(help="Give each question at least this many options.")
    ] = None,
    states: Annotated[
        int | None,
        typer.Option(
            help="Make each question depend on this many variables of a person's life, such as "
            "their diet."
        ),
    ] = None,
    changes: Annotated[
        int | None, typer.Option(help="Change about this many variables in each period.")
    ] = None,
    implied: Annotated[
        float | None,
        typer.Option(
            help="Only hint at this share of the values, from 0 to 1. This cannot be used with "
            "--model."
        ),
    ] = None,
    friends: Annotated[
        int | None,
        typer.Option(
            help="Put this many friends in the user's group chat. With 0, users talk about their "
            "own lives."
        ),
    ] = None,
    restart: common.Restart = False,
    model: model_flags.Model = None,
    personas: Annotated[
        Path | None,
        typer.Option(
            help="Have --model base the users on the people in this file, each of whom is a JSON "
            "object."
        ),
    ] = None,
    rewrites: Annotated[
        int,
        typer.Option(
            min=0, help="Let --model rewrite a part that fails its checks up to this many times."
        ),
    ] = 20,
    base_url: model_flags.BaseUrl = None,
    temperature: model_flags.Temperature = None,
    max_tokens: model_flags.MaxTokens = 4096,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    cap: model_flags.Cap = None,
    cache: Annotated[
        Path | None,
        typer.Option(
            help="Cache the model's replies in this folder. The default is --out with its suffix "
            "changed to .cache."
        ),
    ] = None,
) -> None:
    """Generate simulated users as tasks for AMemGym.

    A program writes the users, unless you name a --model to write them. Run the same command again
    to resume an interrupted run.
    """
    from memgym_envs.tracks.amemgym.dataset import Authoring, make_users, read_personas
    from memgym_envs.tracks.amemgym.generate import choose_shape
    from memgym_envs.tracks.task_files import report_path

    place = out or DefaultPath("amemgym-tasks.jsonl")
    if personas and not model:
        raise ValueError("--personas are for a model to write from. Give --model too.")
    if model and implied is not None:
        raise ValueError("--implied is for the seeded generator. Leave it out with --model.")
    shape = choose_shape(
        difficulty or ("paper" if model else "standard"),
        periods=periods,
        questions=questions,
        choices=choices,
        states=states,
        changes=changes,
        implied=implied,
        friends=friends,
    )
    spending, cache = models.Spending(cap), cache or Path(place).with_suffix(".cache")
    flags = model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field)
    load = flags.loader(cache, spending)
    people = read_personas(personas) if personas else ()
    with common.progress_bar() as update:
        report = make_users(
            split := split.lower(),
            count,
            place,
            shape,
            Authoring(load(model) if model else None, people, rewrites),
            seed=seed,
            progress=lambda done: update("users", done, count),
            restart=restart,
            inputs=personas,
        )
    out = Path(place)
    model_flags.report_spending(spending)
    lines = ["Rejected {id} for its {part}: {fault}.".format(**each) for each in report["rejected"]]
    lines.append(f"The report is in {report_path(out)}.")
    if not report["written"]:
        raise RuntimeError("\n".join(["No user passed the checks. Try a stronger model.", *lines]))
    lines.append(f"Wrote {report['written']} of {count} users to {out}.")
    lines.append(f'Use them with gym.make("MemGym/AMemGym-v0", tasks="{out}", split="{split}").')
    common.console.print("\n".join(lines), soft_wrap=True)
