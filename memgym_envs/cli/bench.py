"""`memgym bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from memgym_envs.cli import common, model_flags
from memgym_envs.cli.view import name_report
from memgym_envs.harness.bench.compare import BenchSettings, run_bench
from memgym_envs.harness.bench.dry_run import estimate_run
from memgym_envs.harness.bench.dry_run_report import dry_run_report
from memgym_envs.harness.bench.headline import suite_report
from memgym_envs.harness.bench.off_policy import compare_both_ways, on_policy_run, report_both_ways
from memgym_envs.harness.bench.suite import play_suite, suite_settings
from memgym_envs.memory_spaces.strategies.parser import split_names
from memgym_envs.models import Spending
from memgym_envs.registry import DEFAULT_ENV
from memgym_envs.utils.outputs import DefaultPath

_FIXED_BY_A_SUITE = {
    "env": "--env",
    "episodes": "--episodes",
    "trials": "--trials",
    "budget": "--budget",
    "split": "--split",
    "settings": "--set",
    "seed": "--seed",
    "off_policy": "--off-policy",
}


def bench(
    context: typer.Context,
    suite: Annotated[
        str | None, typer.Option(help="Fixed tasks across the tracks: standard or quick.")
    ] = None,
    env: Annotated[str, typer.Option(help="Ids, with commas between.")] = DEFAULT_ENV,
    strategy: Annotated[
        str,
        typer.Option(
            "--strategy",
            "--strategies",
            help="Names or module:Class, with commas. none and full always run.",
        ),
    ] = "none,full,window,mask,notes",
    agent: Annotated[
        str, typer.Option(help="Your own agent, as module:make. Several, with commas.")
    ] = "",
    episodes: Annotated[int, typer.Option(min=1, help="For each strategy.")] = 10,
    trials: Annotated[
        int, typer.Option(min=1, help="Runs of each episode's task.")
    ] = BenchSettings.trials,
    out: Annotated[
        Path | None, common.out_option("The folder for the results.", "runs/bench")
    ] = None,
    budget: Annotated[
        str, typer.Option(help="Context tokens; several, with commas, make a sweep.")
    ] = "",
    split: Annotated[str, typer.Option(help="Where the tasks come from.")] = "test",
    settings: common.Settings = None,
    seed: common.Seed = BenchSettings.seed,
    workers: common.ClusterWorkers = None,
    ray: common.Ray = None,
    scorer: Annotated[
        str, typer.Option(help="The MEMRM that judges the events.")
    ] = BenchSettings.scorer,
    record: Annotated[bool, typer.Option(help="Keep every trajectory in OUT/episodes.")] = False,
    sample: Annotated[int, typer.Option(min=0, help="Or keep the tasks that differ most.")] = 2,
    pictures: Annotated[bool, typer.Option(help="Record game frames and screenshots.")] = False,
    noise: Annotated[
        bool | None, typer.Option(help="Run none twice, to show the noise. On, except in a suite.")
    ] = None,
    fork: Annotated[
        bool | None, typer.Option(help="Share the steps before memory acts. On with a model.")
    ] = None,
    restate: Annotated[
        bool, typer.Option(help="The embedded reasoner repeats its findings in each reply.")
    ] = False,
    seat: Annotated[
        str | None, typer.Option(help="Play as in this seat of train: both, memory or a strategy.")
    ] = None,
    restart: common.Restart = False,
    off_policy: Annotated[
        str | None, typer.Option(help="Rank again on this strategy's transcripts.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate the tokens. No model is asked.")
    ] = False,
    model: model_flags.Model = None,
    base_url: model_flags.BaseUrl = None,
    writer: model_flags.Writer = None,
    embedder: model_flags.Embedder = None,
    text_actions: model_flags.TextActions = False,
    temperature: model_flags.Temperature = None,
    max_tokens: model_flags.MaxTokens = 1024,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    cap: model_flags.Cap = None,
    cache: model_flags.Cache = None,
) -> None:
    """Compare memory strategies on the same tasks. A killed run resumes."""
    if suite is not None:
        _check_flags(context)
    env_ids = [common.find_env(name) for name in split_names(env, ",") or [env]]
    budgets = _budgets(budget)
    options = common.env_options(
        settings, budget=budgets.pop() if len(budgets) == 1 else None, split=split
    )
    spending, place = Spending(cap), out or DefaultPath("runs/bench")
    flags = model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field)
    load = flags.loader(cache or Path(place, ".cache"), spending)
    local = workers or common.DEFAULT_WORKERS  # a dry run uses no cluster
    with common.progress_bar(transient=dry_run) as update:
        how: dict[str, Any] = {
            "workers": local if dry_run else common.count_workers(workers, ray, cap),
            "processes": True,
            "ray": ray,
            "scorer": scorer,
            "record": record,
            "sample": sample,
            "pictures": pictures,
            "progress": lambda done, total: update("episodes", done, total),
            "embedder": embedder,
            "text_actions": text_actions,
            "noise": suite is None if noise is None else noise,
            "fork": fork,
            "restate": restate,
            "seat": seat,
            "restart": restart,
            "model": model,
            "writer": writer,
            "load": load,
            "agents": split_names(agent, ","),
        }
        is_alone = (agent or seat) and not _is_given(context, "strategy")
        names = [] if is_alone else split_names(strategy, ",")
        if suite is None:
            how |= {"seed": seed, "trials": trials, "budgets": budgets}
            run = BenchSettings(env_ids, names, episodes, place, options, **how)
        else:
            run = suite_settings(suite, names, place, **how)
        if dry_run:
            first = on_policy_run(off_policy, run)[0] if off_policy else run
            results = estimate_run(first, max_tokens)
        elif suite:
            results = play_suite(suite, run)
        else:
            results = compare_both_ways(off_policy, run) if off_policy else run_bench(run)
    if dry_run:
        common.print_sections(dry_run_report(results, cap))
        if off_policy:
            common.console.print("The second run of --off-policy is not counted.")
        return
    common.print_report((suite_report if suite else report_both_ways)(results), Path(place))
    model_flags.report_spending(spending)
    name_report(Path(place))


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _check_flags(context: typer.Context) -> None:
    if given := [flag for name, flag in _FIXED_BY_A_SUITE.items() if _is_given(context, name)]:
        raise ValueError(
            f"A suite's tasks are fixed, so leave out {', '.join(given)}, or leave out --suite."
        )


def _budgets(text: str) -> list[int]:
    try:
        return [int(each) for each in split_names(text, ",")]
    except ValueError:
        raise ValueError(f"--budget takes numbers, such as 2000,4000, not {text!r}.") from None
