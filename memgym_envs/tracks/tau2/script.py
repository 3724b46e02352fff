"""All that the scripted customer knows of a task, and whether that is enough to act it."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memgym_envs.tracks.tau2 import domains
from memgym_envs.tracks.tau2.commands import HAND_OVER, ToolCommand
from memgym_envs.tracks.tau2.scenario import Scenario, read_scenario
from memgym_envs.tracks.tau2.tasks import TaskSet
from memgym_envs.tracks.tau2.wishes import KINDS, Wish, wishes_of

WANTS_TO_KNOW = re.compile(r"(?i)\bto know\b|\bhow m(?:uch|any)\b|\btracking\b|\bconfirm the total")
_WITH_ACCOUNTS = ("retail", "airline")


class Script(NamedTuple):
    scenario: Scenario
    identity: str
    wishes: list[Wish]
    other_records: list[str]  # the customer's, which no wish changes or draws on
    products: list[str]  # in all of their orders
    news: list[str]  # what they must be told

    @property
    def opening(self) -> str:
        return " ".join(self.scenario.on("")) or "Hello."


@functools.lru_cache(maxsize=1024)
def gold_changes(tasks: TaskSet, task_id: str) -> list[tuple[ToolCommand, Any]]:
    """The agent's gold actions that are not lookups, with their results where they have records."""
    task, domain = tasks.tasks[task_id], tasks.domain
    actions = (each for each in task.evaluation_criteria.actions or () if each.requestor != "user")
    commands = [
        ToolCommand(a.name, a.arguments) for a in actions if not domains.is_lookup(domain, a)
    ]
    commands = [each for each in commands if each.name != HAND_OVER] or commands
    if domain not in _WITH_ACCOUNTS:
        return [(command, None) for command in commands]
    env = domains.prepared(domain, task, solo=False)
    return [(command, domains.run(env, command._asdict() | {"id": ""})) for command in commands]


def _customer(db: Any, commands: list[ToolCommand]) -> Any:
    for key, value in (pair for command in commands for pair in command.arguments.items()):
        if key in ("user_id", "order_id", "reservation_id"):
            return db.users[getattr(db, f"{key.removesuffix('_id')}s")[value].user_id]
    return None


@functools.lru_cache(maxsize=1024)
def script_for(tasks: TaskSet, task_id: str) -> Script:
    task, domain = tasks.tasks[task_id], tasks.domain
    scenario, changes = read_scenario(task), gold_changes(tasks, task_id)
    gold = [
        each for each, result in changes if each.name in KINDS and not (result and result.error)
    ]
    db: Any = (
        domains.prepared(domain, task, solo=False).tools.db if domain in _WITH_ACCOUNTS else None
    )
    user, identity, others, products = db and _customer(db, gold), scenario.identity, [], []
    wishes = wishes_of(domain, db, user, gold)
    if user and (name := f"{user.name.first_name} {user.name.last_name}") not in identity:
        identity = f"My name is {name}. {identity}"
    if user and domain == "retail":
        drawn_on = str([each.arguments for each in gold]) + " ".join(scenario.on(""))
        wanted = [name for each in gold for name in each.arguments.get("new_item_ids", ())]
        for order in (db.orders[name] for name in user.orders):
            products += [item.name for item in order.items]
            is_source = order.address != user.address and order.address.address1 in drawn_on
            if not (is_source or any(item.item_id in wanted for item in order.items)):
                others += [order.order_id.lstrip("#")] * (order.order_id not in drawn_on)
    elif user:
        others = [name for name in user.reservations if all(name != w.record for w in wishes)]
    news = task.evaluation_criteria.communicate_info or []
    return Script(scenario, identity, wishes, others, list(dict.fromkeys(products)), news)


def obstacles(tasks: TaskSet, task_id: str) -> Iterator[str]:
    """Why the task needs a language model as its customer."""
    script, changes = script_for(tasks, task_id), gold_changes(tasks, task_id)
    criteria = tasks.tasks[task_id].evaluation_criteria
    if script.scenario.unspoken:
        yield "a direction that it cannot follow"
    if criteria.env_assertions and not criteria.actions:
        yield "no gold actions to judge an offer by"
    if len({(wish.command.name, wish.record) for wish in script.wishes}) < len(changes):
        yield "a gold action that it cannot judge, that fails or that is undone"
    questions = [line for line in script.scenario.lines if WANTS_TO_KNOW.search(line.text)]
    if len(script.news) > len(questions):
        yield "more to be told than it asks for"
    for command, _ in changes:
        # tau2 gives every item the last one's price, so only the gold order of the items passes.
        if command.name == "modify_pending_order_items" and command.arguments["item_ids"][1:]:
            yield "a grade that depends on the order of a list"
        if command.name == "cancel_reservation" and _has_flown(**command.arguments):
            yield "a gold action that the policy forbids"


def _has_flown(reservation_id: str) -> bool:
    db = domains.pristine("airline").tools.db
    legs = getattr(db.reservations.get(reservation_id), "flights", ())
    days = (db.flights[leg.flight_number].dates[leg.date] for leg in legs)
    return any(day.status in ("landed", "flying") for day in days)
