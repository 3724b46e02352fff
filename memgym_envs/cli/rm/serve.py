"""`memgym rm serve`."""

import os
from typing import Annotated

import typer

from memgym_envs import rm
from memgym_envs.cli import common
from memgym_envs.cli.rm import SCORER, Device, Weights
from memgym_envs.rm.serving.client import TOKEN_VARIABLE
from memgym_envs.rm.serving.server import ScorerServer
from memgym_envs.utils.server_auth import check_address


def serve(
    scorer: Annotated[str, typer.Argument(help=SCORER)] = "auto",
    host: Annotated[
        str, typer.Option(help=f"Beyond loopback, set {TOKEN_VARIABLE}.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8341,
    device: Device = "auto",
    weights: Weights = None,
) -> None:
    """Let many workers share one scorer: each calls rm.load(URL)."""
    check_address(host, token := os.environ.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE)
    judge = rm.load(scorer, device, weights)
    with ScorerServer(judge, host, port, token) as server:
        common.console.print(
            f"Serving {judge.name} on {judge.device} at {server.url}", soft_wrap=True
        )
        server.serve_forever()
