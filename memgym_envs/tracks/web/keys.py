"""`classic` key tasks: a few named keys are shown once, and deployed when all are issued."""

import random

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.tracks.web.tasks import AppRecords, GeneratedTask, Goal

SERVICES = 10
_NAMES = (
    "alerts archive billing catalog checkout export gateway ledger mailer metrics payroll "
    "quotes reports routing search sessions storage tickets uploads webhooks"
)
_CALLERS = "batch cron mobile partner portal staff"
_KEY_LETTERS = "23456789ABCDEFGHJKLMNPQRSTUVWXYZ"


def secret(characters: int, rng: random.Random) -> str:
    return f"{rng.randrange(2, 10)}{''.join(rng.choices(_KEY_LETTERS, k=characters - 1))}"


def draw(rng: random.Random) -> GeneratedTask:
    names = sorted(rng.sample(_NAMES.split(), SERVICES))
    records: AppRecords = {"#/vault": {"State": "open"}}
    services, linked_from = {}, dict[str, str]()
    for name in names:
        key = f"{name}_{secret(10, rng)}"
        callers = [
            [caller, f"2026-03-{rng.randint(1, 19):02}", str(rng.randrange(100, 9000))]
            for caller in rng.sample(_CALLERS.split(), 3)
        ]
        services[name] = {"key": key, "callers": callers}
        records |= {f"#/vault/{name}": {"State": "old"}, f"#/deploy/{name}": {"Key": ""}}
        linked_from |= {f"#/vault/{name}": "#/vault", f"#/deploy/{name}": "#/deploy"}

    due = rng.sample(names, rng.randint(2, 7))
    solution = [Goal(f"#/vault/{name}", "Issue key", "State", "issued") for name in due]
    solution.append(Goal("#/vault", "Seal vault", "State", "sealed"))
    for name in due:
        key, path = str(services[name]["key"]), f"#/deploy/{name}"
        others = tuple(each for each in names if each != name)  # a key's own text names its service
        fact = Fact(name, (key,), f"Key on {path}", value=(key,), unrelated=others)
        solution.append(Goal(path, "Deploy", "Key", key, fact))
    instruction = (
        f"Rotate the keys of these services, and no others: {', '.join(due)}. Issue each a new key "
        "in the vault, seal the vault, then deploy each key to its service. A key is shown only "
        "once, and sealing cannot be undone."
    )
    return GeneratedTask(instruction, {"services": services}, records, solution, linked_from)
