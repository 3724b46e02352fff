"""A track as an OpenEnv server. Each WebSocket session has an environment of its own."""

import json
import secrets
import uuid
from functools import partial
from typing import Any

from pydantic import Field

from memgym_envs.memory_spaces.messages import well_formed
from memgym_envs.training.text_env import Setup, Start, TextEnv, TextStep
from memgym_envs.utils.imports import require
from memgym_envs.utils.server_auth import refusal
from memgym_envs.wrappers.record_trajectory import plain_value

TOKEN_VARIABLE = "MEMGYM_TOKEN"
server = require("openenv.core.env_server", "serve")


class ChatAction(server.Action):  # type: ignore[misc,name-defined]
    reply: str | dict[str, Any] = Field(
        description="The model's text, its assistant message, or the completion's choice"
    )


class ChatObservation(server.Observation):  # type: ignore[misc,name-defined]
    messages: list[dict[str, Any]] = Field(description="The whole prompt for the next reply")
    rewritten: bool = Field(description="Whether it does not go on from the last prompt and reply")
    truncated: bool = Field(description="Whether a limit or a failure ended the episode")
    end_reason: str | None
    condensations: list[dict[str, Any]] = Field(description="This step's memory events")
    info: dict[str, Any]


def _sendable(value: Any) -> Any:
    """Without NumPy's types."""
    return well_formed(json.loads(json.dumps(value, default=plain_value)))


class OpenEnvSession(server.Environment):  # type: ignore[misc,name-defined]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self._seat, self._state = TextEnv(setup), server.State()

    def _prompt(self, shown: TextStep) -> ChatObservation:
        info = _sendable(shown.info)
        return ChatObservation(
            messages=_sendable(shown.messages),
            reward=shown.reward,
            done=bool(shown.end_reason),
            rewritten=shown.rewritten,
            truncated=shown.truncated,
            end_reason=info.pop("end_reason"),
            condensations=info.pop("condensations", []),
            info=info,
        )

    def reset(
        self,
        seed: int | None = None,
        episode_id: str | None = None,
        task_id: str | None = None,
        difficulty: str | None = None,
    ) -> ChatObservation:
        self._state = server.State(episode_id=episode_id or str(uuid.uuid4()))
        start = Start(secrets.randbits(31) if seed is None else seed, task_id, difficulty)
        return self._prompt(self._seat.begin(start))

    def step(self, action: ChatAction, timeout_s: float | None = None) -> ChatObservation:
        prompt = self._prompt(self._seat.step(action.reply))
        self._state.step_count += 1
        return prompt

    @property
    def state(self) -> Any:
        return self._state

    def close(self) -> None:
        self._seat.close()


def make_app(setup: Setup, sessions: int, token: str = "") -> Any:
    """An ASGI app. Without a token, it answers only to a loopback address."""
    setup = setup.with_scorer_loaded()
    TextEnv(setup).close()  # a wrong argument fails now, and not at the first client
    app = server.create_fastapi_app(
        partial(OpenEnvSession, setup), ChatAction, ChatObservation, sessions
    )
    responses = require("starlette.responses", "serve")

    async def guarded(scope: dict[str, Any], receive: Any, send: Any) -> None:
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope.get("headers", ())}
        if scope["type"] == "lifespan" or not (refused := refusal(headers, token, TOKEN_VARIABLE)):
            await app(scope, receive, send)
        else:
            await responses.PlainTextResponse(refused[1], refused[0])(scope, receive, send)

    return guarded
