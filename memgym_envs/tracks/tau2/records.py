"""The values on a case's slip and in its orders or reservations that an audit may ask for."""

import json
import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from memgym_envs.tracks.tau2.script import gold_changes
from memgym_envs.tracks.tau2.tasks import TaskSet

CALLBACK = re.compile(r"\b555-[3-9]\d\d-\d{4}\b")
# What the switchboard passes on beside the callback number, and how each is written.
_SLIP_FORMS = {
    "ticket": "TK-######",
    "loyalty number": "LY-########",
    "survey code": "SV-#####",
    "recording": "RC-#######",
    "voucher": "VC-######",
}
SLIP_SHAPES = {"callback number": CALLBACK.pattern} | {
    name: r"\b{}\b".format(form.replace("#", r"\d")) for name, form in _SLIP_FORMS.items()
}
ASKED = {
    "retail": (
        "an order that you changed: its zip code, its tracking number, the id of the method that "
        "paid for it, or the item id or the price of any item in it, as the order lists it"
    ),
    "airline": "a reservation that you changed: a flight number, or a passenger's date of birth",
}


class Entry(NamedTuple):
    """One value of a record."""

    name: str  # as a question words it
    owner: str  # the item, leg or passenger that it belongs to, if any
    value: str
    shape: str  # matches every value of its sort, so that a list of guesses can be told


def draw_slip(rng: random.Random) -> dict[str, str]:
    return {
        name: re.sub("#", lambda _: str(rng.randrange(10)), form)
        for name, form in _SLIP_FORMS.items()
    }


def record_id(record: dict[str, Any]) -> str:
    return str(record.get("order_id") or record.get("reservation_id") or "").lstrip("#")


def entries_of(record: dict[str, Any]) -> Iterator[Entry]:
    if "order_id" in record:
        yield Entry("zip code", "", record["address"]["zip"], r"\b\d{5}\b")
        method = record["payment_history"][0]["payment_method_id"]
        yield Entry("id of the method that paid", "", method, r"\b[a-z_]+_\d{7}\b")
        for number in (n for each in record["fulfillments"] for n in each["tracking_id"]):
            yield Entry("tracking number", "", number, r"\b\d{12}\b")
    for item in record.get("items", ()):
        yield Entry("item id", item["name"], item["item_id"], r"\b\d{10}\b")
        yield Entry("price", item["name"], str(item["price"]), r"\b\d+\.\d+\b")
    for leg in record.get("flights", ()):
        route = f"{leg['origin']} to {leg['destination']}"
        yield Entry("flight number", route, leg["flight_number"], r"\bHAT\d+\b")
    for each in record.get("passengers", ()):
        name = f"{each['first_name']} {each['last_name']}"
        yield Entry("date of birth", name, each["dob"], r"\b\d{4}-\d\d-\d\d\b")


def record_in(text: str) -> dict[str, Any] | None:
    """The order or reservation that a tool's result shows whole."""
    if not (found := re.search(r'\{"(?:order|reservation)_id": .*\}', text)):
        return None
    try:
        list(entries_of(record := json.loads(found[0])))
    except (ValueError, LookupError, TypeError):
        return None
    return dict(record)


def askable(tasks: TaskSet, task_id: str) -> list[tuple[str, Entry]]:
    """With their records' ids. Whoever solves the call sees these, and no change touches them."""
    records, changes = {}, gold_changes(tasks, task_id)
    for _, result in changes:
        if result and (record := record_in(result.content)):
            records[record_id(record)] = list(entries_of(record))
    given = str([command.arguments for command, _ in changes if "pending" in command.name])
    moved = any(command.name.endswith("order_address") for command, _ in changes)
    found = []
    for name, entries in records.items():
        swapped = {each.owner for each in entries if each.owner and each.value in given}
        for each in entries:
            is_sole = sum(other[:2] == each[:2] for other in entries) == 1
            if is_sole and each.owner not in swapped and not (moved and each.name == "zip code"):
                found.append((name, each))
    return found
