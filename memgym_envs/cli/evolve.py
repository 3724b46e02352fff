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

Env = Annotated[str, typer.Option(help="The track.")]
Reviewer = Annotated[str, typer.Option(help="scripted, which needs no model; or any model.")]
Context = Annotated[int, typer.Option(help="The tokens that a reviewer model can take.")]
Selection = Annotated[int, typer.Option(help="Episodes on which the gate compares.")]
Test = Annotated[int, typer.Option(help="Episodes of the final, untouched test.")]
Scaffold = Annotated[str | None, typer.Option(help="plain, tuned or a file.")]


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
        int | None, typer.Option(help="Proposals: 8, or one for each period.")
    ] = None,
    scaffold: Scaffold = None,
    hooks: Annotated[bool, typer.Option("--hooks", help="Allow code, in the sandbox.")] = False,
    assistant: Annotated[
        str | None, typer.Option(help="AMemGym: awi, the default, or awe.")
    ] = None,
    feedback: Annotated[
        str | None, typer.Option(help="AMemGym: none, question-only, or complete, the default.")
    ] = None,
    reviewer: Reviewer = REVIEWER,
    context: Context = EvolveSettings.context,
    review: Annotated[int | None, typer.Option(help="Episodes to read: 4, or 8 users.")] = None,
    selection: Selection = EvolveSettings.selection,
    test: Test = EvolveSettings.test,
    beside: Annotated[str, typer.Option(help="Strategies to test too, with commas.")] = "",
    out: Annotated[Path | None, common.out_option("The run's folder.", "runs/evolve-ENV")] = None,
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
    """Revise a scaffold, or AMemGym's write policy, and keep what wins. A killed run resumes."""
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
