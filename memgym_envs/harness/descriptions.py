"""What a strategy does, in the words of its own docstring."""

import re
from functools import partial
from textwrap import shorten
from typing import Any

from memgym_envs.harness.outside.agents import OutsideAgent
from memgym_envs.memory_spaces.strategies.base import parts_of
from memgym_envs.memory_spaces.strategies.parser import parse, parse_name, split_names
from memgym_envs.utils.credentials import redacted

_LONGEST = 300  # characters, for each stage


def description_of(strategy: Any) -> str | None:
    """Of a name, class or instance that a run has already made, since a name's module is imported.

    None if a stage has no docstring, or if the name sets up the environment, as `files` does.
    """
    if isinstance(strategy, OutsideAgent):
        stages = [strategy.make]
    elif not isinstance(strategy, str):
        stages = parts_of(strategy) or [strategy]
    elif strategy != "recorded" and parse_name(strategy).strategy == strategy:
        stages = [parse(stage)[0] for stage in split_names(strategy, "+")]
    else:
        return None
    texts = list(map(_first_paragraph, stages))
    return " Then: ".join(texts) if all(texts) else None


def _first_paragraph(stage: Any) -> str:
    stage = stage.func if isinstance(stage, partial) else stage
    maker = stage if hasattr(stage, "__name__") else type(stage)
    text = (maker.__doc__ or "").strip()  # a base class's would tell of another strategy
    if text.startswith(f"{maker.__name__}("):  # a dataclass's stand-in, which lists its defaults
        return ""
    paragraph = re.split(r"\n\s*\n", text)[0].replace("`", "")
    return shorten(redacted(paragraph), _LONGEST, placeholder="…")
