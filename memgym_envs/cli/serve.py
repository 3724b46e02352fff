"""`memgym serve`."""

import os
import socket
from typing import Annotated

import typer

from memgym_envs.cli import common
from memgym_envs.cli.train import shared
from memgym_envs.training.text_env import Setup
from memgym_envs.utils.imports import require
from memgym_envs.utils.server_auth import check_address


def serve(
    env: Annotated[
        str, typer.Option(help="Serve this environment. `memgym list` shows the choices.")
    ] = "dr",
    seat: shared.Seat = "both",
    scorer: shared.Scorer = None,
    weight: shared.Weight = Setup.weight,
    cap: shared.Cap = Setup.cap,
    facts: shared.Facts = Setup.facts,
    gate: shared.GateFlag = 0.0,
    scorer_device: shared.ScorerDevice = Setup.device,
    abstain: shared.Abstain = Setup.abstain,
    budget: common.Budget = None,
    settings: common.Settings = None,
    sessions: Annotated[
        int, typer.Option(min=1, help="Allow at most this many episodes at the same time.")
    ] = 64,
    host: Annotated[
        str,
        typer.Option(
            help="Listen on this address. Unless it is a loopback address, you must set a secret "
            "in the variable MEMGYM_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Listen on this port. Give 0 to use any free port."),
    ] = 8000,
) -> None:
    """Serve an environment to OpenEnv clients, such as a trainer."""
    from memgym_envs.training.adapters import openenv_server

    token = os.environ.get(openenv_server.TOKEN_VARIABLE, "").strip()
    check_address(host, token, openenv_server.TOKEN_VARIABLE)
    options = common.env_options(settings, budget=budget)
    shaping = weight, cap, facts, gate, scorer_device, abstain
    setup = Setup(common.find_env(env), options, seat, scorer, *shaping)
    app, uvicorn = openenv_server.make_app(setup, sessions, token), require("uvicorn", "serve")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        common.console.print(f"Serving {setup.env} at http://{address}", soft_wrap=True)
        # A client whose event loop is held by a long generation answers no ping.
        config = uvicorn.Config(app, log_level="warning", ws_ping_timeout=None)
        uvicorn.Server(config).run([listener])
