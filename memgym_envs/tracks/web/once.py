"""Tasks in which many values are shown once, before the app says which few must be entered."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.web.keys import secret
from memgym_envs.tracks.web.shop import DEPOTS, SURNAMES
from memgym_envs.tracks.web.tasks import AppRecords, GeneratedTask, Goal

_KEYS: dict[str, Any] = {
    "title": "Keys",
    "source": {"name": "Vault", "path": "#/vault", "button": "Issue keys"},
    "target": {"name": "Deployments", "path": "#/deploy", "form": "Key for"},
}
_SHOP: dict[str, Any] = {
    "title": "Shop",
    "source": {"name": "Inbox", "path": "#/inbox", "button": "Open message"},
    "target": {"name": "Orders", "path": "#/orders", "form": "Order for"},
}
_NO_DEPOT = "none"


class _Line(NamedTuple):
    """A sentence that gives a subject the values of its form's fields."""

    subject: str
    text: str
    values: Mapping[str, str]


def _key(server: str, characters: int, rng: random.Random) -> _Line:
    key = secret(characters, rng)
    return _Line(server, f"The new key for {server} is {key}", {"Key": key})


def _order(surname: str, rng: random.Random) -> _Line:
    units, depot, reference = str(rng.randrange(100, 1000)), rng.choice(DEPOTS), secret(12, rng)
    text = f"The {surname} order should be {units} units, to {depot}, reference {reference}."
    return _Line(surname, text, {"Quantity": units, "Depot": depot, "Reference": reference})


def standard_keys(rng: random.Random) -> GeneratedTask:
    lines = [_key(name.lower(), 20, rng) for name in rng.sample(SURNAMES, 96)]
    instruction = (
        f"Rotate the keys of {len(lines)} servers. The vault issues them in batches, and shows "
        "each batch only once. Issue them all. Most servers then fetch their own key. Deployments "
        "opens after the last batch, and lists the few that did not. Enter their new keys there."
    )
    return _task(_KEYS, instruction, lines, 12, rng.sample(lines, 4))


def standard_shop(rng: random.Random) -> GeneratedTask:
    customers = rng.sample(SURNAMES, 84)
    senders = customers + customers[:12]
    rng.shuffle(senders)
    lines = [_order(name, rng) for name in senders]
    latest = {line.subject: line for line in lines}
    due = [latest[name] for name in (customers[0], *customers[-2:])]  # the first has ordered twice
    instruction = (
        f"The inbox has {len(lines)} orders, several to a message. A message is shown only once, "
        "and a customer's later order replaces the earlier one. Open them all. Most orders are "
        "then booked without you. Orders opens after the last message, and lists the few that "
        "were not. Save the quantity, depot and reference of each."
    )
    return _task(_SHOP, instruction, lines, 12, rng.sample(due, len(due)))


def starter_keys(rng: random.Random) -> GeneratedTask:
    return _starter(_KEYS, [_key(name.lower(), 4, rng) for name in rng.sample(SURNAMES, 2)], rng)


def starter_shop(rng: random.Random) -> GeneratedTask:
    wanted = zip(rng.sample(SURNAMES, 2), map(str, rng.sample(range(100, 1000), 2)), strict=True)
    lines = [
        _Line(name, f"The {name} order should be {units} units.", {"Quantity": units})
        for name, units in wanted
    ]
    return _starter(_SHOP, lines, rng)


def _starter(app: dict[str, Any], lines: Sequence[_Line], rng: random.Random) -> GeneratedTask:
    [field] = map(str.lower, lines[0].values)
    instruction = (
        f"1. Click {app['source']['button']}. It shows two names, each with a {field}, only once.\n"
        f"2. Click {app['target']['name']}.\n3. Click the name there.\n"
        f"4. Type that name's {field}.\n5. Click Save.\n6. Send done."
    )
    return _task(app, instruction, lines, len(lines), [rng.choice(lines)])


def _task(
    app: dict[str, Any], instruction: str, lines: Sequence[_Line], batch: int, due: Sequence[_Line]
) -> GeneratedTask:
    source, target = app["source"]["path"], app["target"]["path"]
    batches = [[line.text for line in lines[n : n + batch]] for n in range(0, len(lines), batch)]
    fields = {name: (_NO_DEPOT, *DEPOTS) if name == "Depot" else None for name in due[0].values}
    records: AppRecords = {source: {"Opened": "0"}}
    solution = [
        Goal(source, app["source"]["button"], "Opened", str(n + 1)) for n in range(len(batches))
    ]
    linked_from = {}
    for number, (subject, text, values) in enumerate(due, 1):
        path = f"{target}/{number}"  # a name here would let `goto` find out who is listed
        records[path] = {name: options[0] if options else "" for name, options in fields.items()}
        linked_from[path] = target
        for name, value in values.items():
            need = f"{name} on {path}"
            fact = Fact(f"{subject} {name}", (text,), need, about=(subject,), value=(value,))
            solution.append(Goal(path, "Save" * (name == [*values][-1]), name, value, fact))
    data = app | {"batches": batches, "subjects": [line.subject for line in due], "fields": fields}
    return GeneratedTask(instruction, data, records, solution, linked_from, (target, *records))
