"""`memgym replay`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common, model_flags
from memgym_envs.cli.view import name_report
from memgym_envs.harness.replay import run
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.harness.replay.run import ReplaySettings
from memgym_envs.memory_spaces.strategies.parser import split_names
from memgym_envs.models import Spending
from memgym_envs.utils.outputs import DefaultPath

_SCORER = str(ReplaySettings.scorer)
_DEFAULT = f"recorded for a coding agent's history, or else {','.join(run.DEFAULT_STRATEGIES)}"


def replay(
    files: Annotated[
        list[Path],
        typer.Argument(help="Read agent logs or MemGym recordings from these files or folders."),
    ],
    strategy: Annotated[
        str,
        typer.Option(
            help="Replay with these memory strategies, separated by commas. The name recorded "
            f"stands for the agent's own memory. The default is {_DEFAULT}."
        ),
    ] = "",
    budget: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Limit the context to this many tokens. The default is the log's own context "
            "size, or else 4000.",
        ),
    ] = None,
    out: Annotated[
        Path | None, common.out_option("Write the results to this folder.", "runs/replay")
    ] = None,
    find: Annotated[
        list[str] | None,
        typer.Option(
            help="Report when this text entered the context and when it left. You can repeat this "
            "option."
        ),
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(
            min=0, help="Also report whether the text of --find was in the context after this step."
        ),
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            help="Count tokens with this tokenizer, given as a Hugging Face id or a folder. By "
            "default, the counts are estimates."
        ),
    ] = None,
    scorer: Annotated[
        str,
        typer.Option(
            help="Use this MEMRM scorer to estimate whether each removal of text was safe. Give "
            "auto, memrm, lite or a trained scorer's folder."
        ),
    ] = _SCORER,
    ask: Annotated[
        str,
        typer.Option(
            help="Choose when --model is asked for its next action: events (after each change to "
            "the context), first (after the first change only) or changed (at every step "
            "after the first change)."
        ),
    ] = ReplaySettings.ask,
    control: Annotated[
        bool,
        typer.Option(
            help="Also ask --model with the logged prompt, to show how often its action differs "
            "by chance."
        ),
    ] = False,
    sample: Annotated[
        int,
        typer.Option(
            min=0, help="Save this many episodes for the report, choosing those that lost most."
        ),
    ] = 6,
    workers: common.Workers = common.DEFAULT_WORKERS,
    restart: common.Restart = False,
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
    """Show what an agent forgot, from its logs.

    The report lists what was lost each time the agent shortened its history, or what other memory
    strategies would have lost. With --model, it also shows how often that model's next action
    differs from the logged one.
    """
    gc.set_threshold(100_000)  # a long log makes millions of objects, and hardly any cycles
    spending, place = Spending(cap), out or DefaultPath("runs/replay")
    flags = model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field)
    load = flags.loader(cache or Path(place, ".cache"), spending)
    with common.progress_bar() as update:
        results = run.replay(
            files,
            split_names(strategy, ","),
            budget,
            place,
            embedder=embedder,
            text_actions=text_actions,
            ask=ask,
            control=control,
            find=find or (),
            step=step,
            tokenizer=tokenizer,
            scorer=scorer,
            workers=workers,
            sample=sample,
            progress=lambda done, total: update("episodes", done, total),
            model=model,
            writer=writer,
            load=load,
            restart=restart,
        )
    common.print_report(replay_report(results), Path(place))
    model_flags.report_spending(spending)
    name_report(Path(place))
