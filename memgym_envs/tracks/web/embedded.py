"""The two apps that need no checkout. A task's id is the seed of its data."""

import functools
import json
import random
import re
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from memgym_envs.tracks.web import keys, once, shop
from memgym_envs.tracks.web.checkout import chosen_apps
from memgym_envs.tracks.web.tasks import AppRecords, VerifierResult, WebTask
from memgym_envs.utils.validation import known_split, splits_in

TASKS_PER_SPLIT = 200  # for each app
_APPS = ("shop", "keys")
# For each difficulty and app, the generator and the page's script.
PRESETS = {
    "starter": {"shop": (once.starter_shop, "once"), "keys": (once.starter_keys, "once")},
    "classic": {"shop": (shop.draw, "shop"), "keys": (keys.draw, "keys")},
    "standard": {"shop": (once.standard_shop, "once"), "keys": (once.standard_keys, "once")},
}
_FOLDER = Path(__file__).with_name("apps")


class EmbeddedApps:
    def __init__(self, apps: Sequence[str]) -> None:
        self._apps = chosen_apps(apps, list(_APPS))
        self.difficulty = "standard"

    def ids(self, split: str) -> list[str]:
        return [
            f"{app}/{each}-{number}"
            for each in splits_in(known_split(split))
            for number in range(TASKS_PER_SPLIT)
            for app in self._apps
        ]

    def task(self, task_id: str) -> WebTask:
        if not re.fullmatch(rf"({'|'.join(_APPS)})/(train|test)-\d+", task_id):
            raise ValueError(f"The task {task_id!r} is not in the embedded apps. Is root= missing?")
        return _task(task_id, self.difficulty)


@functools.lru_cache(maxsize=64)
def _task(task_id: str, difficulty: str) -> WebTask:
    draw, script = PRESETS[difficulty][task_id.partition("/")[0]]
    drawn = draw(random.Random(task_id))
    files = {name: (_FOLDER / name).read_bytes() for name in ("index.html", "style.css", "kit.js")}
    files["app.js"] = (_FOLDER / f"{script}.js").read_bytes()
    data = json.dumps(drawn.data | {"records": drawn.records})
    files["data.js"] = f"const DATA = {data};".encode()
    wanted = {path: dict(record) for path, record in drawn.records.items()}
    for goal in drawn.solution:
        wanted[goal.path][goal.field] = goal.value
    verify = functools.partial(_verify, wanted)
    return WebTask(
        drawn.instruction, files, verify, drawn.solution, drawn.linked_from, drawn.addresses
    )


def records_in(state: bytes) -> AppRecords:
    return dict(json.loads(state)["records"])


def _verify(wanted: AppRecords, server_url: str) -> VerifierResult:
    """Every change was made, and no other."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{server_url}/api/state") as answer:
        records = records_in(answer.read())
    for path, record in wanted.items():
        for field, value in record.items():
            if (found := records[path][field]) != value:
                return VerifierResult(
                    "wrong_answer", f"{field} on {path} is {found!r}, not {value!r}."
                )
    return VerifierResult("solved", "Every record is as it should be.")
