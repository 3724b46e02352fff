"""tau2's evaluators on a finished call, and what they could not check."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.memory_spaces.model import ContextOverflow, Model, ModelError, with_control
from memgym_envs.tracks.tau2 import upstream
from memgym_envs.tracks.tau2.call import greeting_for
from memgym_envs.tracks.tau2.domains import environment
from memgym_envs.tracks.tau2.simulated_user import openai_form
from memgym_envs.tracks.tau2.tasks import TaskSet, basis_of, history_of


class Grade(NamedTuple):
    reward: float
    ended_by: str
    unchecked: tuple[str, ...]
    trivial: bool


def unchecked(task: Any, has_judge: bool) -> tuple[str, ...]:
    """The parts of the reward that pass whatever the agent does."""
    criteria = task.evaluation_criteria
    has_checks = {
        "DB": criteria.actions is not None or criteria.env_assertions is not None,
        "ENV_ASSERTION": criteria.env_assertions,
        "ACTION": criteria.actions,
        "COMMUNICATE": criteria.communicate_info,
        "NL_ASSERTION": criteria.nl_assertions,
    }
    return tuple(
        f"{part} ({'no judge' if has_checks[part] else 'empty'})"
        for part in sorted(basis_of(task))
        if not has_checks[part] or (part == "NL_ASSERTION" and not has_judge)
    )


@functools.lru_cache(maxsize=4096)
def is_trivial(tasks: TaskSet, task_id: str, solo: bool, has_judge: bool) -> bool:
    """Whether doing nothing passes the task. A judge is not asked, and is taken to say no."""
    task = tasks.tasks[task_id]
    if has_judge and "NL_ASSERTION" in basis_of(task) and task.evaluation_criteria.nl_assertions:
        return False
    return passes(tasks.domain, task, history_of(task), solo)


def holds(check: Callable[..., object], assertion: Any, raise_assertion_error: bool = True) -> bool:
    """An assertion about a record that the agent never made raises in tau2. Here it fails."""
    try:
        return bool(check(assertion, raise_assertion_error))
    except ValueError:
        return False


def _for_grading(domain: str, solo_mode: bool = False) -> Any:
    made = environment(domain, solo_mode)
    made.run_env_assertion = functools.partial(holds, made.run_env_assertion)
    return made


def passes(domain: str, task: Any, messages: Sequence[Message], solo: bool) -> bool:
    """Every part of the reward basis but the judge's, as in tau2's `evaluate_simulation`."""
    given = {"task": task, "full_trajectory": list(map(upstream.message, messages))}
    basis, parts = basis_of(task), []
    if basis & {"DB", "ENV_ASSERTION"}:
        evaluate = upstream.module("evaluator.evaluator_env").EnvironmentEvaluator.calculate_reward
        make = functools.partial(_for_grading, domain)
        parts.append(evaluate(environment_constructor=make, solo_mode=solo, **given))
    for name in ("Action", "Communicate"):
        if name.upper() in basis:
            evaluators = upstream.module(f"evaluator.evaluator_{name.lower()}")
            parts.append(getattr(evaluators, f"{name}Evaluator").calculate_reward(**given))
    return all(part.reward for part in parts)


def judged(judge: Model, task: Any, messages: Sequence[Message]) -> bool:
    """Raises `RequestRefused` if the judge fails on this call and not on a greeting."""

    def attempt() -> bool:
        try:
            return _verdict(judge, task, messages)
        except ContextOverflow:  # results take most of the room, and the assertions are on words
            return _verdict(judge, task, [each for each in messages if each["role"] != "tool"])

    return with_control(attempt, lambda: _verdict(judge, task, [greeting_for(messages)]))


def _verdict(judge: Model, task: Any, transcript: Sequence[Message]) -> bool:
    def generate(messages: Sequence[Any]) -> Any:
        text = judge.chat(list(map(openai_form, messages)), role="judge").text
        verdicts = re.search(r"\{.*\}", text, re.DOTALL)  # often in a fence
        return upstream.message({"role": "assistant", "content": verdicts[0] if verdicts else ""})

    evaluator = upstream.module("evaluator.evaluator_nl_assertions").NLAssertionsEvaluator
    try:
        with upstream.answered_by(generate):
            result = evaluator.calculate_reward(task, list(map(upstream.message, transcript)))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelError(f"The judge's verdict cannot be read: {str(error)[:200]}") from None
    # tau2 gives full marks for an empty list of verdicts.
    if len(result.nl_assertions) != len(task.evaluation_criteria.nl_assertions or ()):
        raise ModelError("The judge did not give one verdict for each assertion.")
    return bool(result.reward)
