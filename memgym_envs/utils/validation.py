"""Checking arguments and records, and saying in one line what is wrong with them."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError, model_validator

from memgym_envs.utils.json_files import lower_keys

Text = Annotated[str, StringConstraints(pattern=r"\S")]
_UNION_BRANCHES = ("constrained-", "literal[")
any_case = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)


def known_split(split: object) -> str:
    if (name := str(split).lower()) not in ("train", "test", "all"):
        raise ValueError(f"Unknown split {split!r}. Use train, test or all.")
    return name


def splits_in(split: str) -> tuple[str, ...]:
    return ("train", "test") if split == "all" else (split,)


def _filled(value: Any) -> Any:
    is_mapping = isinstance(value, dict)
    return {key: each for key, each in value.items() if each is not None} if is_mapping else value


class LenientModel(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """Field names come in any letter case, and tables write what is missing as null."""

    @model_validator(mode="before")
    @classmethod
    def _tidied(cls, record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        return {key: _filled(value) for key, value in lower_keys(_filled(record)).items()}


def complaint(error: ValidationError, most: int = 1, shown: Callable[[str], str] = str) -> str:
    """The first `most` faults, each after the path of its field. `shown` spells a top-level field.

    It speaks in a file's terms, where pydantic names a union's branch and calls a list a tuple.
    """
    faults = []
    for fault in error.errors()[:most]:
        keys = [key for key in map(str, fault["loc"]) if not key.startswith(_UNION_BRANCHES)]
        reason = fault["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        if fault.get("ctx", {}).get("pattern") == r"\S":
            reason = "It must not be blank"
        faults.append(f"{'.'.join([shown(keys[0]), *keys[1:]])}: {reason}" if keys else reason)
    return "; ".join(faults)
