"""`memgym evolve`."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common, model_flags
from memgym_envs.evolution import ledger, run
from memgym_envs.evolution.settings import REVIEWER, EvolveSettings
from memgym_envs.memory_spaces.strategies.parser import split_names
from memgym_envs.models import Spending
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.outputs import DefaultPath

Env = Annotated[str, typer.Option(help="Play this environment. `memgym list` shows the choices.")]
Reviewer = Annotated[
    str,
    typer.Option(
        help="Have this language model read the episodes and propose revisions, or give scripted "
        "for fixed rules that need no model."
    ),
]
Context = Annotated[
    int,
    typer.Option(help="Tell MemGym how many tokens fit in the context of the --reviewer model."),
]
Selection = Annotated[
    int,
    typer.Option(
        help="Compare each revision with the best version so far on this many episodes, to decide "
        "whether to keep it."
    ),
]
Test = Annotated[
    int,
    typer.Option(
        help="Play this many episodes in the final test, on tasks that were not used before."
    ),
]
Scaffold = Annotated[
    str | None,
    typer.Option(
        help="Start from this scaffold, which lays out the agent's memory files. Give plain (the "
        "default), tuned or a file."
    ),
]


def reported(
    loop: Callable[..., Any],
    out: StrPath,
    cap: int | None,
    flags: model_flags.RequestFlags,
    **given: Any,
) -> Any:
    spending = Spending(cap)
    load = flags.loader(Path(out, ".cache"), spending)
    with common.progress_bar() as update:
        found = loop(out, load=load, processes=True, progress=update, **given)
    common.print_sections(ledger.report(found))
    common.console.print(f"\n{Path(out, 'ledger.md')} has every version.", soft_wrap=True)
    model_flags.report_spending(spending)
    return found


def evolve(
    env: Env = "crafter",
    rounds: Annotated[
        int | None,
        typer.Option(
            help="Try this many revisions. The default is 8, or on AMemGym one for each period."
        ),
    ] = None,
    scaffold: Scaffold = None,
    hooks: Annotated[
        bool,
        typer.Option(
            "--hooks", help="Allow the scaffold to contain code, which runs in the sandbox."
        ),
    ] = False,
    assistant: Annotated[
        str | None,
        typer.Option(
            help="On AMemGym, revise this strategy's instructions: awi (the default) keeps facts "
            "in the prompt, and awe retrieves them from a store."
        ),
    ] = None,
    feedback: Annotated[
        str | None,
        typer.Option(
            help="On AMemGym, choose how much the reviewer sees of the questions and answers: "
            "none, question-only or complete (the default)."
        ),
    ] = None,
    reviewer: Reviewer = REVIEWER,
    context: Context = EvolveSettings.context,
    review: Annotated[
        int | None,
        typer.Option(
            help="Let the reviewer read this many episodes. The default is 4, or 8 on AMemGym."
        ),
    ] = None,
    selection: Selection = EvolveSettings.selection,
    test: Test = EvolveSettings.test,
    beside: Annotated[
        str, typer.Option(help="Also play these strategies in the final test, separated by commas.")
    ] = "",
    out: Annotated[
        Path | None, common.out_option("Write the run to this folder.", "runs/evolve-ENV")
    ] = None,
    budget: common.Budget = None,
    settings: common.Settings = None,
    seed: common.Seed = EvolveSettings.seed,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
    model: model_flags.Model = None,
    base_url: model_flags.BaseUrl = None,
    writer: model_flags.Writer = None,
    text_actions: model_flags.TextActions = False,
    temperature: model_flags.Temperature = None,
    max_tokens: model_flags.MaxTokens = 4096,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    cap: model_flags.Cap = None,
) -> None:
    """Improve an agent's memory by proposing and testing revisions.

    A reviewer reads episodes and revises the layout of the memory files, or on AMemGym the
    instructions on what to remember. A revision is kept if it plays better. A scripted agent plays
    unless you name a --model. Run the same command again to resume an interrupted run.
    """
    place = out or DefaultPath(f"runs/evolve-{common.find_env(env).rpartition('/')[2].lower()}")
    subject: dict[str, Any] = {"scaffold": scaffold, "hooks": hooks}
    subject |= {"assistant": assistant, "feedback": feedback}
    found = reported(
        partial(run.evolve, common.find_env(env), **subject),
        *(place, cap),
        model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field),
        options=common.env_options(settings, budget=budget),
        rounds=rounds,
        review=review,
        selection=selection,
        test=test,
        beside=split_names(beside, ","),
        reviewer=reviewer,
        context=context,
        model=model,
        writer=writer,
        text_actions=text_actions,
        seed=seed,
        workers=workers,
        restart=restart,
    )
    out = Path(place)
    if "hooks" not in found["settings"]:  # a track's own subject, which is no scaffold
        use = f"The best is version {found['best']}, in {next(out.glob('best.*'), out)}."
    else:
        strategy = f"files({out / 'best.toml'}{', hooks=True' * hooks})"
        use = f"To use the best: memgym bench --env {env} --strategy {shlex.quote(strategy)}"
    common.console.print(use, soft_wrap=True)
