"""What a task says beforehand of the questions that follow its pages."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from memgym_envs.tracks.synthetic.language import QaLanguage, Relation

HopRoute = Sequence[Relation]  # a question without its name, from the first hop to the last
_FORM = re.compile(r"(?m)^- (the .*) of some \w+$")
_FILES = "The functions in question are all in these files: "


class Announced(NamedTuple):
    relations: tuple[Relation, ...]
    files: tuple[str, ...]


def nested(route: HopRoute, name: str) -> str:
    return "".join(f"the {relation.noun} of " for relation in reversed(route)) + name


def announcement(opening: str, routes: Sequence[HopRoute], files: Sequence[str] = ()) -> str:
    lines = [f"{opening} Each starts from a name on any page, and asks for one of these:"]
    lines += (f"- {nested(route, f'some {route[0].source}')}" for route in routes)
    lines += [_FILES + ", ".join(files)] * bool(files)
    return "\n".join([*lines, "The pages may put these things in other words."])


@functools.lru_cache(maxsize=16)
def read_announcement(language: QaLanguage, statement: str) -> Announced:
    """Empty where the task announces nothing."""
    nouns = dict.fromkeys(language.nouns.findall("\n".join(_FORM.findall(statement))))
    files = statement.partition(_FILES)[2].partition("\n")[0]
    return Announced(
        tuple(language.relations[noun] for noun in nouns), tuple(filter(None, files.split(", ")))
    )
