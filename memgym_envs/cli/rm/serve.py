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
        str,
        typer.Option(
            help="Listen on this address. Unless it is a loopback address, you must set a secret "
            f"in the variable {TOKEN_VARIABLE}."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Listen on this port. Give 0 to use any free port."),
    ] = 8341,
    device: Device = "auto",
    weights: Weights = None,
) -> None:
    """Serve one scorer over HTTP, for many workers to share.

    Each worker connects with rm.load(URL).
    """
    check_address(host, token := os.environ.get(TOKEN_VARIABLE, "").strip(), TOKEN_VARIABLE)
    judge = rm.load(scorer, device, weights)
    with ScorerServer(judge, host, port, token) as server:
        common.console.print(
            f"Serving {judge.name} on {judge.device} at {server.url}", soft_wrap=True
        )
        server.serve_forever()
