"""`classic` shop tasks: carry what customers wrote in an inbox over to a paged table of orders."""

import random
from typing import Any

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.web.tasks import AppRecords, GeneratedTask, Goal

ORDERS, PAGE_ROWS = 40, 8
_FIRST_NAMES = "Ada Bram Cleo Dev Edda Finn Gita Hugo Ines Joel Kaya Lars Mina Noor Otto Pia"
_STARTS = "Ash Birch Cold Dun Elm Fair Glen Hart Ivy Kings Lark Moss"
_ENDS = "bury combe field ford ley more wick worth"
SURNAMES = [start + end for start in _STARTS.split() for end in _ENDS.split()]
_ITEMS = "Awnings Benches Crates Easels Funnels Hinges Kettles Ladders Mallets Pulleys Stools Vices"
DEPOTS = ("Airport", "Canal", "Harbour", "Hillside", "Market", "Station")
_REQUESTS = {
    "Quantity": "The {surname} order should be for {value} units",
    "Depot": "The {surname} order should go to the {value} depot",
    "Reference": "The {surname} order should carry our reference {value}",
}
_CHATTER = (
    "A rival quoted us for {number} units last week, but we are happy with the order as it is.",
    "Is the {depot} depot open on Saturdays? Our order can stay as it is.",
    "Thank you for the catalogue. We may want {number} more next year, but not now.",
)
INSTRUCTION = (
    "Customers have written to the inbox about their orders. Make every change that they ask for, "
    "and no other. Where a customer has written twice, the later message holds."
)


def _value(field: str, customer: str, rng: random.Random, *taken: str) -> str:
    while True:
        value = {
            "Quantity": str(rng.randrange(10, 500)),
            "Depot": rng.choice(DEPOTS),
            "Reference": f"{customer.split()[1].upper()}-{rng.randrange(10_000, 100_000)}",
        }[field]
        if value not in taken:
            return value


def draw(rng: random.Random) -> GeneratedTask:
    surnames = rng.sample(SURNAMES, ORDERS)
    numbers = sorted(rng.sample(range(10_000, 100_000), ORDERS))
    records: AppRecords = {}
    linked_from = {f"#/table/{n + 1}": f"#/table/{n}" for n in range(1, ORDERS // PAGE_ROWS)}
    for row, (number, surname) in enumerate(zip(numbers, surnames, strict=True)):
        customer, path = f"{rng.choice(_FIRST_NAMES.split())} {surname}", f"#/orders/{number}"
        records[path] = {"Customer": customer, "Item": rng.choice(_ITEMS.split())}
        records[path] |= {field: _value(field, customer, rng) for field in _REQUESTS}
        linked_from[path] = f"#/table/{row // PAGE_ROWS + 1}"

    # The first writers ask for a change, and the first of those have second thoughts.
    asking = rng.randint(3, 6)
    writers = rng.sample(list(records), asking + 3)
    fields = {path: rng.choice(list(_REQUESTS)) for path in writers[:asking]}
    senders = writers + writers[: rng.randint(1, 2)]
    rng.shuffle(senders)
    messages: list[dict[str, Any]] = []
    goals: dict[str, Goal] = {}
    for day, path in enumerate(senders, 1):
        customer, source = records[path]["Customer"], f"#/inbox/{day}"
        if field := fields.get(path):
            earlier = [goals.pop(path).value] if path in goals else []
            value = _value(field, customer, rng, records[path][field], *earlier)
            surname = customer.split()[1]
            request = _REQUESTS[field].format(surname=surname, value=value)
            text = f"{'Please ignore my last message. ' * len(earlier)}{request}."
            evidence = (request.removeprefix("The "),)
            fact = Fact(f"message{day}", evidence, f"{field} on {path}", None, (surname,), (value,))
            goals[path] = Goal(path, "Save", field, value, fact, source)
        else:
            words = {"number": rng.randrange(10, 500), "depot": rng.choice(DEPOTS)}
            text = rng.choice(_CHATTER).format(**words)
        messages.append({"from": customer, "date": f"2026-03-{day:02}", "text": text})
        linked_from[source] = "#/inbox"
    data = {"messages": messages, "depots": DEPOTS, "pageRows": PAGE_ROWS}
    return GeneratedTask(INSTRUCTION, data, records, list(goals.values()), linked_from)
