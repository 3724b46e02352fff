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
    files: Annotated[list[Path], typer.Argument(help="Logs or recordings: files or folders.")],
    strategy: Annotated[
        str, typer.Option(help=f"With commas. recorded is the agent's own. Default: {_DEFAULT}.")
    ] = "",
    budget: Annotated[
        int | None, typer.Option(min=1, help="Context tokens. Default: the log's own, or 4000.")
    ] = None,
    out: Annotated[
        Path | None, common.out_option("The folder for the results.", "runs/replay")
    ] = None,
    find: Annotated[
        list[str] | None, typer.Option(help="Say when this text entered and left. Repeatable.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(min=0, help="With --find: was it visible after this step?")
    ] = None,
    tokenizer: Annotated[str | None, typer.Option(help="A Hub id or a folder.")] = None,
    scorer: Annotated[str, typer.Option(help="The MEMRM that gives P(SAFE).")] = _SCORER,
    ask: Annotated[
        str, typer.Option(help="When to ask --model: at events, the first, or once changed.")
    ] = ReplaySettings.ask,
    control: Annotated[bool, typer.Option(help="Also ask with the recorded prompt.")] = False,
    sample: Annotated[int, typer.Option(min=0, help="Episodes to keep for the report.")] = 6,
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
    """Show what an agent's compactions lost, or what other strategies would lose."""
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
