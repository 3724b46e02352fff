"""Boxoban's levels, read from a folder that the user names."""

import functools
import re
from pathlib import Path
from typing import Any

from memgym_envs.tracks.nethack.engine import load
from memgym_envs.utils.json_files import read_text

SETS = {
    "Boxoban-Hard": "hard",
    "Boxoban-Medium": "medium/train",
    "Boxoban-Unfiltered": "unfiltered/train",
}
Level = tuple[str, ...]
_SOURCE = (
    "Get them with `git clone https://github.com/google-deepmind/boxoban-levels`, and pass "
    "levels='boxoban-levels'."
)
_MOST_CHARACTERS, _MOST_ROWS, _MOST_COLUMNS = 10_000_000, 20, 75
_ROW = re.compile(r" *#[ #@$.]*")


def level_files(folder: Path | None, name: str) -> list[Path]:
    """The set's files in a copy of boxoban-levels, or else those in the folder itself."""
    if folder is None:
        raise ValueError(f"{name} needs Boxoban's levels, which are not installed. {_SOURCE}")
    for place in (folder / SETS[name], folder):
        found = place.iterdir() if place.is_dir() else ()
        if files := sorted(file for file in found if file.suffix.lower() == ".txt"):
            return files
    raise ValueError(f"There are no .txt files in {folder / SETS[name]} or {folder}. {_SOURCE}")


def read_levels(file: Path) -> list[Level]:
    """Each level follows a line that starts with `;`."""
    text = read_text(file)
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"{file} is over {_MOST_CHARACTERS:,} characters. Split it into several.")
    levels: list[list[str]] = [[]]
    lines = text.splitlines()
    for number, line in enumerate(map(str.rstrip, lines), 1):
        if line.lstrip().startswith(";"):
            levels.append([])
        elif _ROW.fullmatch(line):
            levels[-1].append(line)
        elif line:
            raise ValueError(
                f"{file}, line {number}: a row has only `#`, `@`, `$`, `.` and spaces."
            )
    if not any(levels):
        raise ValueError(f"{file} has no levels. {_SOURCE}")
    for number, rows in enumerate(filter(None, levels), 1):
        cells = "".join(rows)
        fits = len(rows) <= _MOST_ROWS and max(map(len, rows)) <= _MOST_COLUMNS
        is_walled = not (rows[0] + rows[-1]).strip("# ")
        if not (
            fits
            and is_walled
            and cells.count("@") == 1
            and cells.count("$") == cells.count(".") > 0
        ):
            raise ValueError(
                f"{file}, level {number}: a level needs walls, one `@`, as many `$` as `.`, "
                f"at most {_MOST_ROWS} rows of {_MOST_COLUMNS}, and a `;` line before it."
            )
    return [tuple(rows) for rows in levels if rows]


def choose(files: list[Path], seed: int, held_out: bool) -> Level:
    """Every fifth level of a file is held out for the test split."""
    levels = read_levels(files[seed % len(files)])
    pool = [level for at, level in enumerate(levels) if (at % 5 == 0) == held_out] or levels
    return pool[seed // len(files) % len(pool)]


@functools.cache
def environment() -> Any:
    """MiniHack's Boxoban, but on the level that is set, not one drawn by Python's `random`."""
    minihack, stock = load("minihack"), load("minihack.envs.boxohack")

    class Boxoban(stock.BoxoHack):  # type: ignore[misc, name-defined]
        level: Level = ("#####", "#@$.#", "#####")
        _goal_pos_set = None  # nle reads it during the reset that sets it
        _time_penalty = _reward_shaping_coefficient = 0

        def __init__(self, **options: Any) -> None:
            level = self.get_lvl_gen().get_des()
            minihack.MiniHackNavigation.__init__(
                self, des_file=level, actions=stock.MOVE_ACTIONS, **options
            )

        def get_lvl_gen(self) -> Any:
            width = max(map(len, self.level))
            terrain, places = self.get_env_map([*(r.ljust(width, "#") for r in self.level), ""])
            flags = ["noteleport", "premapped"]
            made = minihack.LevelGenerator(map=terrain, lit=True, flags=flags, solidfill=" ")
            for place in places["boulders"]:
                made.add_boulder(place)
            for place in places["fountains"]:
                made.add_fountain(place)
            made.set_start_pos(places["player"])
            return made

    return Boxoban
