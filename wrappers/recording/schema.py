"""The types of a recording's fields, so that a damaged one is named when it is read."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from memgym_envs.memory_spaces.actions import checked_action
from memgym_envs.memory_spaces.facts import TEXT_FIELDS
from memgym_envs.utils.json_files import FormatError
from memgym_envs.utils.validation import complaint

_Whole = Annotated[int, Field(ge=0, lt=2**62)]


class _Fields(BaseModel, strict=True):
    pass


class _Function(_Fields):
    name: Any
    arguments: Any


class _Call(_Fields):
    id: Any
    function: _Function


class _Message(_Fields):
    role: Literal["system", "user", "assistant", "tool"]
    content: Any
    tool_calls: list[_Call] = []


class _Parameters(_Fields):
    properties: dict[str, Any]


class _Signature(_Fields):
    name: str
    parameters: _Parameters


class _Tool(_Fields):
    function: _Signature


class _Settings(_Fields):
    budget: _Whole
    memory_budget: _Whole
    reserve: _Whole


class _Event(_Fields):
    step: _Whole
    tokens_removed: _Whole
    p_safe: float = 1.0


class _Info(_Fields):
    task_reward: float = 0.0
    end_reason: str | None = None
    condensations: list[_Event] = []


class _Fact(_Fields):
    evidence: list[Any]
    needed_at: int | None = None
    about: list[Any] = []
    value: list[Any] = []
    date: int = 0
    rivals: list[Any] = []
    unrelated: list[Any] = []


class _Change(_Fields):
    step: _Whole
    removed: list[_Whole]
    added: list[Annotated[tuple[_Whole, _Message], Field(strict=False)]]
    files: dict[Any, Any]
    facts: list[_Fact] = []
    picture: str = ""


class Header(_Change):
    task_id: str
    env: str | None = None
    seed: int | None = None
    world_seed: int | None = None
    difficulty: str | None = None
    settings: _Settings
    tools: list[_Tool]
    summary_fields: list[str] = []


class StepRecord(_Change):
    action: dict[str, Any]
    reward: float
    info: _Info
    whole: list[_Message] = []
    off_record: Literal["remembering", "blank", None] = None


def check_fields(record: Any, kind: type[_Change], place: str) -> None:
    try:
        fields = kind.model_validate(record)
        if isinstance(fields, StepRecord):
            checked_action(fields.action)
    except ValidationError as error:
        raise FormatError(f"{place}: the record is damaged ({complaint(error)}).") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{place}: its action is damaged ({error}).") from None
    # pydantic would refuse a lone surrogate, which a model may write.
    messages = [*(message for _, message in fields.added), *getattr(fields, "whole", ())]
    texts = [each.content for each in messages]
    for fact in record.get("facts", ()):
        texts += (fact.get("id"), *(text for name in TEXT_FIELDS for text in fact.get(name, ())))
    if not all(isinstance(each, str) for each in texts):
        raise FormatError(f"{place}: a message's content or a fact is not text.")
