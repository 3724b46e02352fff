"""`memgym record`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.harness.outside.recorder import RequestRecorder
from memgym_envs.harness.outside.relay import Relay


def record(
    url: Annotated[
        str,
        typer.Argument(
            help="Forward requests to this base URL, which is the one that your agent normally "
            "uses."
        ),
    ],
    logs: Annotated[Path, typer.Option(help="Write the log to this folder.")] = Path(
        "runs/requests"
    ),
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Listen on this port. Give 0 to use any free port."),
    ] = 8342,
) -> None:
    """Log your own agent's model requests, for `memgym replay`.

    This starts a local proxy. Give your agent the base URL that it prints, and press Ctrl-C to
    stop.
    """
    recorder = RequestRecorder(url, logs, lambda text: common.errors.print(text, soft_wrap=True))
    with Relay(recorder.answer, port) as relay, contextlib.suppress(KeyboardInterrupt):
        common.console.print(
            f"Give your agent the base URL {relay.url}{recorder.base_path}\nCtrl-C stops.",
            soft_wrap=True,
        )
        relay.serve_forever()
    advice = f" Next: memgym replay {recorder.path} --strategy recorded" if recorder.path else ""
    common.console.print(f"Recorded {recorder.requests} requests.{advice}", soft_wrap=True)
