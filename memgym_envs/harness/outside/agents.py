"""Playing an agent that keeps its own history, with its requests as the environment's context."""

import contextlib
import copy
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

from memgym_envs.harness.episodes import bare
from memgym_envs.harness.outside.meter import AgentFailed, MeteredEndpoint, ModelCall, endpoint_of
from memgym_envs.harness.outside.prompts import acting_call, as_context, prompt_change
from memgym_envs.harness.outside.turns import AgentRaised, AgentTask, AgentThread, ToolUse
from memgym_envs.harness.provenance import episode_digests, named_strategies
from memgym_envs.memory_spaces.context import Block
from memgym_envs.memory_spaces.hooks import Hooks
from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.messages import Message, text_of, without_status
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.protocols import Observation
from memgym_envs.memory_spaces.strategies.base import Passive
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.models import Client
from memgym_envs.track import ReplayDiverged
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.imports import resolve
from memgym_envs.wrappers.base import Env, MemoryWrapper, ResetReturn
from memgym_envs.wrappers.chat_actions import reply_action
from memgym_envs.wrappers.tool_calls import tool_call

_MOST_UNSEEN = 5  # first actions that an agent may take before it asks a model
_UNDO = "A question off the record must be undone, but"


class AgentStopped(ModelError, scored=True):
    """The agent returned None before the episode's end."""

    end_reason = "agent_stopped"


class OutsideAgent:
    """Stands among a comparison's strategies. A run is not resumed on another `source`."""

    def __init__(self, make: str | Callable[[AgentTask], Any]) -> None:
        self.make = resolve(make)
        if not callable(self.make):
            raise TypeError(f"{make} must be a function that makes the agent from a task.")
        self.source = ""
        with contextlib.suppress(OSError, TypeError):  # typed into an interpreter
            self.source = inspect.getsource(inspect.getmodule(self.make) or self.make)


def named_agents(agents: Any, taken: Container[str]) -> dict[str, OutsideAgent]:
    named = named_strategies(agents)
    for name in named:
        if name in taken or parse_name(name).strategy != name:
            raise ValueError(f"{name} is a strategy's name. Pass a dict that names the agent.")
    return {name: OutsideAgent(make) for name, make in named.items()}


class _AgentsMemory(Passive):
    """Takes the memory tool away, and tells failure attribution what the agent has stored."""

    def __init__(self, stored: Callable[[], str]) -> None:
        self.stored = stored

    def save_state(self) -> None:
        pass

    def load_state(self, state: None) -> None:
        pass


class _Seen(NamedTuple):
    call: ModelCall | None = None  # the latest on which the agent acted
    answers: tuple[str, ...] = ()  # of the world since then


class _Checkpoint(NamedTuple):
    seen: _Seen
    turns: int
    answers: int
    state: tuple[Any] | None  # the agent's own, where it could be saved


class PlayedByAgent(MemoryWrapper):
    """Plays one episode. The agent takes its turn within each step, where a strategy would act.

    So each observation is the request on which the agent chose the action that `act` then gives.
    """

    def __init__(self, env: Env, agent: OutsideAgent, model: Client | None) -> None:
        super().__init__(env)
        self._make, self._model, self._memory = agent.make, endpoint_of(model), bare(env).memory
        self._strategy, self._open = _AgentsMemory(self._stored), contextlib.ExitStack()
        self._seen, self._turns = _Seen(), list[tuple[str, Any]]()
        self._checkpoint: _Checkpoint | None = None
        self._undone = ""  # the latest question off the record that has been answered
        self._action: Mapping[str, Any] | ModelError = {}
        self._usage = defaultdict[str, Counter[str]](Counter)
        self._models: dict[str, None] = {}
        self._tokens = self._over_budget = 0
        self.digests: dict[str, str] = {}

    def hooks(self) -> Hooks:
        return Hooks(self._strategy, keep_context=self._keep_context)

    def act(self, _: Observation) -> Mapping[str, Any]:
        if isinstance(self._action, ModelError):
            raise self._action
        return self._action

    def reset(self, **options: Any) -> ResetReturn:
        obs, info = super().reset(**options)
        memory, self.digests = self._memory, episode_digests(bare(self.env))
        self._instructions, self._statement = (
            without_status(each["content"]) for each in memory.context.messages
        )
        self._files = {path: file.text for path, file in memory.files.items()}
        self._limit = memory.budget - memory.reserve
        self._agent = AgentThread()
        self._meter = MeteredEndpoint(self._model, self._limit, memory.count, self._interrupt)
        self._open.callback(self._meter.close)
        self._open.callback(lambda: self._agent.stop())
        self._take_turn(self._statement, self._start)
        obs["messages"], obs["budget"][0] = copy.deepcopy(memory.context.messages), memory.used
        return obs, info

    def close(self) -> None:
        self._open.close()
        self.env.close()

    def _interrupt(self, error: Exception) -> None:
        self._agent.interrupt(error)

    def _stored(self) -> str:
        return "" if isinstance(self._action, ModelError) else self._agent.ask("stored") or ""

    def _start(self) -> None:
        track = self._core.track
        tools = [each for each in self._core.tools if each["function"]["name"] != track.talk_tool]
        given = self._instructions, tools, dict(self._files), self._limit, self._model.name
        self._agent.start(self._make, AgentTask(*given, self._meter.url, self._agent.call))

    def _start_another(self) -> None:
        self._agent.stop()
        self._agent = AgentThread()
        self._start()

    def _keep_context(self, newest: Block, is_over: bool) -> Block:
        if is_over:
            if not self._tokens and not isinstance(self._action, ModelError):
                self._refuse_unmetered()
            return newest
        observation, memory = newest.observation, self._memory
        if memory.crossed and memory.off_record == "blank":
            observation = f"{self._statement}\n\n{observation}"
        turn = self._take_turn(observation, self._cross if memory.crossed else lambda: None)
        return newest.rewritten(turn, memory.count) if turn else newest

    def _take_turn(self, observation: str, prepare: Callable[[], None]) -> list[Message]:
        """Returns the latest turn as the agent keeps it, where a request shows that."""
        words = ""
        try:
            try:
                prepare()
                self._turns.append((observation, move := self._agent.see(observation)))
            except AgentRaised as raised:
                self._meter.check_outage()
                if not any(response.status == 200 for _, response in self._meter.answers):
                    raise RuntimeError(f"The agent failed before any reply. {raised}") from raised
                raise AgentFailed(str(raised)) from raised
            self._meter.check_outage()
            self._action, words = self._action_in(move)
        except ModelError as error:
            self._action = error
        calls = self._meter.take_calls()
        # A turn that failed has no action, so no request can be told to be its prompt.
        has_acted = not isinstance(self._action, ModelError)
        call = acting_call(calls, words, self._seen.call) if has_acted else None
        for each in calls:
            self._count(each, "reasoner" if each is call else "writer")
        return self._show(call if call and self._fits(call) else None, observation)

    def _fits(self, call: ModelCall) -> bool:
        """An action that was chosen on more than the budget is not taken."""
        tokens = as_context(call.shown, self._meter.count).tokens + call.tool_tokens
        if tokens <= self._limit:
            return True
        problem = (
            f"The agent acted on a request of {tokens} tokens, which has no earlier turns to "
            f"leave out, and task.budget is {self._limit}."
        )
        if not self._tokens:
            raise BudgetTooSmall(f"{problem} That was its first, so raise the budget.")
        self._action = AgentFailed(problem)
        return False

    def _action_in(self, move: Any) -> tuple[Mapping[str, Any], str]:
        """The action, and words of it that stand in the model's reply."""
        tools, track = self._core.tools, self._core.track
        if isinstance(move, ToolUse):
            given = dict(move.arguments) if isinstance(move.arguments, Mapping) else move.arguments
            call = tool_call(move.name, given, tools)
            words = map(str, given.values()) if isinstance(given, dict) else [str(given)]
            return {"calls": [call]}, max(words, key=len, default=move.name)
        if move is None:
            raise AgentStopped("The agent stopped before the episode's end.")
        if not isinstance(move, str):
            raise TypeError(f"An agent returns its reply as text, or None, not {move!r:.80}.")
        return reply_action(move, tools, self._memory.step + 1, track.talk_tool), move

    def _count(self, call: ModelCall, role: str) -> None:
        reply = call.reply
        self._usage[role].update(
            calls=1,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            empty=int(bool(call.own) and not text_of(reply.message)),
            cut_off=int(reply.cut_off),
        )
        self._over_budget += call.shown != call.own
        if self._undone and any(self._undone in text_of(each) for each in call.own):
            raise ReplayDiverged(
                f"{_UNDO} the agent still sent it to its model. Keep all of its memory within "
                "what make(task) returns, and in what save_state() copies."
            )

    def _show(self, call: ModelCall | None, observation: str) -> list[Message]:
        memory, count, turn = self._memory, self._meter.count, list[Message]()
        earlier, answers = self._seen.call, (*self._seen.answers, observation)
        if call is None:
            self._seen = _Seen(earlier, answers)
            if earlier:
                memory.take(as_context(earlier.shown, count), earlier.tool_tokens)
            elif len(answers) > _MOST_UNSEEN:
                self._refuse_unmetered()
            return []
        if earlier:
            turn, before, after, event = prompt_change(earlier, call, answers, memory.step, count)
            memory.take(before, call.tool_tokens)
            memory.take(after, call.tool_tokens, event)
        else:
            memory.take(as_context(call.shown, count), call.tool_tokens)
        self._seen = _Seen(call._replace(shown=memory.context.messages))
        self._tokens += memory.used
        self._models[call.model] = None
        return turn

    def _refuse_unmetered(self) -> None:
        raise RuntimeError(
            "The agent acts, but has sent no chat request to task.base_url, so its context cannot "
            "be seen. Give that URL to each of its model clients."
        )

    def _cross(self) -> None:
        """Puts the agent where memory now stands: before the questions, or at a blank start."""
        question, point = self._memory.off_record, self._checkpoint
        is_used = point is not None
        if point is None:
            state = (
                (copy.deepcopy(self._agent.ask("save_state")),) if self._agent.can_save else None
            )
            point = _Checkpoint(self._seen, len(self._turns), len(self._meter.answers), state)
        else:
            self._undone = self._turns[point.turns][0]
        self._checkpoint = point if question else None
        del self._turns[point.turns :], self._meter.answers[point.answers :]
        if question == "blank":
            self._seen = _Seen()
            self._start_another()
        elif is_used:
            self._seen = point.seen
            self._rebuild(point)

    def _rebuild(self, point: _Checkpoint) -> None:
        try:
            with self._meter.replaying():
                self._start_another()
                if point.state:
                    self._agent.ask("load_state", copy.deepcopy(point.state[0]))
                    return
                if any(self._agent.see(observation) != move for observation, move in self._turns):
                    raise ReplayDiverged("it acted otherwise")
        except (ReplayDiverged, AgentRaised) as error:
            raise ReplayDiverged(
                f"{_UNDO} a new agent could not be brought to where the old one was ({error}). "
                "Give the agent save_state() and load_state(state), or keep clocks, chance and "
                "what outlasts it out of its prompts."
            ) from error

    def results(self, played: Mapping[str, Any]) -> dict[str, Any]:
        """The episode's results, with what only the agent's endpoint knows."""
        usage = {role: dict(counts) for role, counts in self._usage.items()}
        written, requests = self._usage["writer"], sum(each["calls"] for each in usage.values())
        figures: dict[str, Any] = {"requests_over_budget": self._over_budget / (requests or 1)}
        if isinstance(self._action, AgentFailed | AgentStopped):
            figures["agent_ended_early"] = redacted(str(self._action))[:200]
        return {
            **played,
            "reasoner": ", ".join(self._models) or self._model.name,
            "tokens": self._tokens,
            "writer_tokens": written["prompt_tokens"] + written["completion_tokens"],
            "usage": played["usage"] | usage,
            "figures": played.get("figures", {}) | figures,
        }
