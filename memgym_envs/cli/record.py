"""`memgym record`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.harness.outside.recorder import RequestRecorder
from memgym_envs.harness.outside.relay import Relay


def record(
    url: Annotated[str, typer.Argument(help="The base URL that the agent uses now.")],
    logs: Annotated[Path, typer.Option(help="The folder for the log.")] = Path("runs/requests"),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8342,
) -> None:
    """Log any agent's model requests while it does its own work, for replay."""
    recorder = RequestRecorder(url, logs, lambda text: common.errors.print(text, soft_wrap=True))
    with Relay(recorder.answer, port) as relay, contextlib.suppress(KeyboardInterrupt):
        common.console.print(
            f"Give your agent the base URL {relay.url}{recorder.base_path}\nCtrl-C stops.",
            soft_wrap=True,
        )
        relay.serve_forever()
    advice = f" Next: memgym replay {recorder.path} --strategy recorded" if recorder.path else ""
    common.console.print(f"Recorded {recorder.requests} requests.{advice}", soft_wrap=True)
