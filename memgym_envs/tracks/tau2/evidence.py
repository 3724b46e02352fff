"""What each gold action rests on, and where that can be found: for `facts()` and the follower."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.claims import is_denial
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.messages import Message, text_of
from memgym_envs.memory_spaces.strategies.extraction import statements
from memgym_envs.tracks.tau2 import domains
from memgym_envs.tracks.tau2.commands import DONE, SAY, ToolCommand
from memgym_envs.tracks.tau2.script import script_for
from memgym_envs.tracks.tau2.tasks import TaskSet, basis_of, history_of

# The arguments that cannot be worked out, as a cabin, a reason or a sum can.
_IDENTIFYING = re.compile(r"(_ids?|_number|(first|last)_name|zip|email|address1|dob)$")
_CUSTOMER = ("user_id", "email", "zip", "phone_number")
_SHORTEST_FIGURE = 5  # a shorter one occurs by chance


class GoldStep(NamedTuple):
    command: ToolCommand
    needs: tuple[str, ...]
    gives: str = ""  # the result of a lookup


class GoldPlan(NamedTuple):
    steps: list[GoldStep]  # the gold actions that count, and last what the customer must be told
    lookups: list[GoldStep]
    said: str  # the ticket, or what the scripted customer wants and who they are


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from (leaf for name, item in value.items() for leaf in _leaves(item, name))
    elif isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item, key))
    else:
        yield key, value


def _identifiers(arguments: Any) -> tuple[str, ...]:
    found = (value for key, value in _leaves(arguments) if _IDENTIFYING.search(key))
    return tuple(dict.fromkeys(each.lstrip("#") for each in found if isinstance(each, str)))


def _retail(env: Any, values: Sequence[Any]) -> Iterator[ToolCommand]:
    db = env.tools.db
    orders = [db.orders[value] for value in values if value in db.orders]
    for user_id in dict.fromkeys([*(order.user_id for order in orders), *values]):
        if user := db.users.get(user_id):
            by_name = user.name.model_dump() | {"zip": user.address.zip}
            yield ToolCommand("find_user_id_by_name_zip", by_name)
            yield ToolCommand("find_user_id_by_email", {"email": user.email})
            yield ToolCommand("get_user_details", {"user_id": user_id})
            for order_id in (*(order.order_id for order in orders), *user.orders):
                yield ToolCommand("get_order_details", {"order_id": order_id})
    for item in (item for order in orders for item in order.items):
        yield ToolCommand("get_product_details", {"product_id": item.product_id})


def _airline(env: Any, values: Sequence[Any]) -> Iterator[ToolCommand]:
    db = env.tools.db
    owners = [db.reservations[value].user_id for value in values if value in db.reservations]
    for user_id in dict.fromkeys([*owners, *values]):
        if user := db.users.get(user_id):
            yield ToolCommand("get_user_details", {"user_id": user_id})
            for reservation_id in user.reservations:
                yield ToolCommand("get_reservation_details", {"reservation_id": reservation_id})
    for number, date in itertools.pairwise(values):
        if (flight := db.flights.get(number)) and date in flight.dates:
            route = {"origin": flight.origin, "destination": flight.destination, "date": date}
            yield ToolCommand("search_direct_flight", route)


def _telecom(env: Any, values: Sequence[Any]) -> Iterator[ToolCommand]:
    if number := env.user_tools.db.surroundings.phone_number:
        yield ToolCommand("get_customer_by_phone", {"phone_number": number})


_LOOKUPS = {"retail": _retail, "airline": _airline, "telecom": _telecom}


def _reachable(candidates: Sequence[GoldStep], said: str) -> list[GoldStep]:
    """The lookups that can be made from what the customer says, one after another."""
    found: list[GoldStep] = []
    while True:
        known = "\n".join([said, *(each.gives for each in found)])
        new = [c for c in candidates if c not in found and all(n in known for n in c.needs)]
        if not new:
            return found
        found += new


def _command_for(action: Any, solo: bool) -> ToolCommand:
    command = ToolCommand(action.name, action.arguments)
    is_customers = action.requestor == "user" and not solo
    return ToolCommand(SAY, {"text": f"Please run {command}."}) if is_customers else command


def _closing(task: Any) -> ToolCommand:
    news = task.evaluation_criteria.communicate_info or []
    told = f"You asked for this: {'; '.join(news)}. " if news else ""
    return ToolCommand(SAY, {"text": f"{told}Thank you, goodbye."})


def gold_commands(task: Any, solo: bool) -> list[str]:
    """Every gold action as it stands, then what must be said. The call may end before `done`."""
    actions = [_command_for(action, solo) for action in task.evaluation_criteria.actions or ()]
    return [*map(str, actions if solo else [*actions, _closing(task)]), DONE]


@functools.lru_cache(maxsize=512)
def plan_for(tasks: TaskSet, task_id: str, solo: bool) -> GoldPlan:
    task = tasks.tasks[task_id]
    env, criteria = domains.prepared(tasks.domain, task, solo), task.evaluation_criteria
    gold = criteria.actions or []
    script = script_for(tasks, task_id)
    lines = [task.ticket] if solo else [script.opening, script.identity]
    said = "\n".join([*map(text_of, history_of(task)), *lines])
    is_lookup = functools.partial(domains.is_lookup, tasks.domain)

    values = [value for action in gold for _, value in _leaves(action.arguments)]
    reads = [
        ToolCommand(a.name, a.arguments) for a in gold if is_lookup(a) and a.requestor != "user"
    ]
    reads += _LOOKUPS[tasks.domain](env, values) if tasks.domain in _LOOKUPS else ()
    candidates = [
        GoldStep(command, _identifiers(command.arguments), result.content)
        for command in {str(command): command for command in reads}.values()
        if not (result := domains.run(env, command._asdict() | {"id": ""})).error
    ]
    lookups = _reachable(candidates, said)
    known = "\n".join([said, *(each.gives for each in lookups)])

    steps = []
    for action in gold:
        if "ACTION" in basis_of(task) or not is_lookup(action):
            needs = tuple(value for value in _identifiers(action.arguments) if value in known)
            steps.append(GoldStep(_command_for(action, solo), needs))
    if not solo:
        news = criteria.communicate_info or []
        figures = tuple(each for each in news if len(each) >= _SHORTEST_FIGURE and each in known)
        steps.append(GoldStep(_closing(task), figures))
    return GoldPlan(steps, lookups, said)


def fact_of(plan: GoldPlan, values: tuple[str, ...], name: str = "", purpose: str = "") -> Fact:
    """Any one of the values will do. The customer's own sentence gives one even with a `not`."""
    said = (each for each in statements(plan.said) if any(value in each for value in values))
    # `calculate` gives a refund as a negative amount.
    negated = (f"-{value}" for value in values if re.fullmatch(r"\d+\.\d+", value))
    return Fact(name, (*values, *filter(is_denial, said)), purpose, value=(*values, *negated))


def open_facts(plan: GoldPlan, case: str, messages: Sequence[Message]) -> list[Fact]:
    """What the gold actions that have not been taken rest on."""
    taken = [
        ToolCommand(c["name"], c["arguments"]) for m in messages for c in m.get("tool_calls", ())
    ]
    left = [step for step in plan.steps if step.command not in taken]
    purposes = {value: step.command.name for step in reversed(left) for value in step.needs}
    facts = [fact_of(plan, (value,), f"{case} {value}", why) for value, why in purposes.items()]
    seen = "\n".join(map(text_of, messages))
    leaves = (leaf for each in plan.lookups for leaf in _leaves(each.command.arguments))
    who = tuple(dict.fromkeys(value for key, value in leaves if key in _CUSTOMER))
    if who and not all(value in seen for value in purposes):
        facts.append(fact_of(plan, who, f"{case} customer", "looking up the rest"))
    return facts
