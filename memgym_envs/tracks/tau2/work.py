"""Rules beyond tau2's, whose evaluators also pass calls in which the agent did no work."""

import functools
import re
from collections.abc import Sequence
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.tracks.tau2 import domains, grading
from memgym_envs.tracks.tau2.commands import HAND_OVER
from memgym_envs.tracks.tau2.tasks import TaskSet, basis_of, history_of

MAX_OWN_NUMBERS = 50  # in a call, beside those that the tools and the customer gave
_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


@functools.lru_cache(maxsize=4096)
def needs_work(tasks: TaskSet, task_id: str, solo: bool) -> bool:
    """Whether an agent fails that only talks and hands over, whatever it says."""
    task = tasks.tasks[task_id]
    criteria, basis = task.evaluation_criteria, basis_of(task)
    env, messages = domains.prepared(tasks.domain, task, solo), history_of(task)
    if "ENV_ASSERTION" in basis:  # much quicker than the evaluator, and it settles most tasks
        holds = functools.partial(grading.holds, env.run_env_assertion)
        if not all(holds(each, False) for each in criteria.env_assertions or ()):
            return True
    for action in criteria.actions or ():
        if action.name == HAND_OVER:
            call = {"id": f"idle{len(messages)}", "name": HAND_OVER, "arguments": action.arguments}
            messages += [{"role": "assistant", "tool_calls": [call]}, domains.answer(env, call)]
    messages.append({"role": "assistant", "content": " ".join(criteria.communicate_info or "-")})
    return not grading.passes(tasks.domain, task, messages, solo)


def was_done(domain: str, task: Any, messages: Sequence[Message]) -> bool:
    """Of a call that passes tau2's checks. `messages` are those since it was taken."""
    return _took_part(domain, task, messages) and _stated_figures(task, messages)


def _took_part(domain: str, task: Any, messages: Sequence[Message]) -> bool:
    """The agent made a change or asked for one. A simulated user may mend its phone unasked."""
    gold = task.evaluation_criteria.actions if "ACTION" in basis_of(task) else None
    required = {action.name for action in gold or ()}
    failed = {message["id"] for message in messages if message.get("error")}
    said: set[str] = set()
    for message in messages:
        if message["role"] == "assistant":
            said.update(re.findall(r"[a-z]+", message.get("content", "").lower()))
        for call in message.get("tool_calls", ()):
            is_idle = call["id"] in failed or domains.is_lookup(domain, SimpleNamespace(**call))
            if call["name"] == HAND_OVER or (is_idle and call["name"] not in required):
                continue
            if message["role"] == "assistant" or said.intersection(call["name"].split("_")):
                return True
    return False


def _stated_figures(task: Any, messages: Sequence[Message]) -> bool:
    """tau2 finds a figure inside any longer number, and among any number of guesses."""
    news = task.evaluation_criteria.communicate_info if "COMMUNICATE" in basis_of(task) else None
    wanted = _numbers(" ".join(filter(_NUMBER.fullmatch, news or ())))
    given: set[Decimal] = set()
    own: set[Decimal] = set()
    for message in [*history_of(task), *messages]:
        if "tool_calls" in message:  # a result that repeats them has not given them
            own |= _numbers(str([call["arguments"] for call in message["tool_calls"]])) - given
        elif message["role"] != "assistant":
            given |= _numbers(text_of(message))
        else:
            own |= (said := _numbers(text_of(message))) - given
            if len(own) <= MAX_OWN_NUMBERS:
                wanted -= said
    return not wanted


def _numbers(text: str) -> set[Decimal]:
    return {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
