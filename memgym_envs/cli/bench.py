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
        str | None,
        typer.Option(
            help="Play a fixed set of tasks from several environments, and give each strategy one "
            "score. Choose quick or standard."
        ),
    ] = None,
    env: Annotated[
        str,
        typer.Option(
            help="Play these environments, separated by commas. `memgym list` shows them."
        ),
    ] = DEFAULT_ENV,
    strategy: Annotated[
        str,
        typer.Option(
            "--strategy",
            "--strategies",
            help="Compare these memory strategies, given as names or module:Class and separated "
            "by commas. The baselines none (drops the oldest steps) and full (forgets "
            "nothing) always play.",
        ),
    ] = "none,full,window,mask,notes",
    agent: Annotated[
        str,
        typer.Option(
            help="Also score your own agents. Name the function that makes each one as "
            "module:function, separated by commas."
        ),
    ] = "",
    episodes: Annotated[
        int,
        typer.Option(min=1, help="Play this many episodes with each strategy in each environment."),
    ] = 10,
    trials: Annotated[
        int,
        typer.Option(min=1, help="Play each episode's task this many times, with different seeds."),
    ] = BenchSettings.trials,
    out: Annotated[
        Path | None, common.out_option("Write the results to this folder.", "runs/bench")
    ] = None,
    budget: Annotated[
        str,
        typer.Option(
            help="Limit the agent's context to this many tokens. Give several numbers, separated "
            "by commas, to compare at each. Each environment has its own default."
        ),
    ] = "",
    split: Annotated[
        str, typer.Option(help="Take the tasks from this split: train, test or all.")
    ] = "test",
    settings: common.Settings = None,
    seed: common.Seed = BenchSettings.seed,
    workers: common.ClusterWorkers = None,
    ray: common.Ray = None,
    scorer: Annotated[
        str,
        typer.Option(
            help="Use this MEMRM scorer to estimate whether each removal of text was safe. Give "
            "auto, memrm, lite or a trained scorer's folder, or none for a quicker run without it."
        ),
    ] = BenchSettings.scorer,
    record: Annotated[
        bool, typer.Option(help="Save every episode in the folder episodes inside --out.")
    ] = False,
    sample: Annotated[
        int,
        typer.Option(
            min=0,
            help="Without --record, save the episodes of this many tasks for the report, choosing "
            "those on which the strategies differ most.",
        ),
    ] = 2,
    pictures: Annotated[
        bool, typer.Option(help="Include game frames and screenshots in the saved episodes.")
    ] = False,
    noise: Annotated[
        bool | None,
        typer.Option(
            help="Play the baseline none twice, to show how much scores differ by chance. This is "
            "on by default, except with --suite."
        ),
    ] = None,
    fork: Annotated[
        bool | None,
        typer.Option(
            help="Let each strategy reuse the actions of the baseline full until their prompts "
            "differ, which saves model calls. This is on by default with --model."
        ),
    ] = None,
    restate: Annotated[
        bool,
        typer.Option(
            help="Make the scripted agent repeat its findings in each reply, as chat models do."
        ),
    ] = False,
    seat: Annotated[
        str | None,
        typer.Option(
            help="Test a model with the job and prompts that it had in training. Give the --seat "
            "that it was trained with: both, memory or a strategy's name."
        ),
    ] = None,
    restart: common.Restart = False,
    off_policy: Annotated[
        str | None,
        typer.Option(
            help="On AMemGym, rank the strategies a second time, on the conversations that this "
            "strategy had."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Only estimate the model calls and tokens that the run would use. No model is "
            "called.",
        ),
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
    """Compare memory strategies on the same tasks.

    The environment's scripted agent works on the tasks, unless you name a --model. Run the same
    command again to resume an interrupted run.
    """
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
