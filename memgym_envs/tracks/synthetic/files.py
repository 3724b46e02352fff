"""Reading task files: this project's format, and the two schemas of the MemGym paper."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.tracks.synthetic.instances import (
    FORMAT,
    PAGE_TOKENS,
    HopQuestion,
    PageRun,
    QaTask,
    with_facts,
)
from memgym_envs.tracks.task_files import read_with_unique_ids
from memgym_envs.utils.json_files import (
    FormatError,
    StrPath,
    check_version,
    lower_keys,
    stamped,
)
from memgym_envs.utils.validation import Text, any_case

_SENTENCE = re.compile(r".{1,600}?(?:[.?!] +|\n|$)|.{1,600}|\n")
_EVIDENCE_CHARACTERS = 80


class _Paper(BaseModel, coerce_numbers_to_str=True):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, record: Any) -> Any:
        """Tables of records write a missing field as null."""
        if not isinstance(record, dict):
            return record
        return {key: value for key, value in record.items() if value is not None}


class _Document(_Paper):
    title: str = ""
    text: str
    is_supporting: bool = False


class _Search(_Paper):
    sub_query: str = ""
    documents: list[_Document] = []


class _Fact(_Paper):
    id: str = ""
    content: str


class _Pair(_Paper):
    question: Text
    gold_answer: Text
    linked_fact_ids: list[str] = []


class _PaperDr(_Paper):
    instance_id: Text
    question: Text
    answer: Text
    turns: list[_Search] = Field(min_length=1)
    grounding_facts: list[_Fact] = []
    reveal_mode: Annotated[Literal["immediate", "delayed"], any_case] = "immediate"

    def instance(self) -> QaTask:
        """The searches are fixed, so the agent only opens their pages."""
        pages, supporting = [], []
        for search in self.turns:
            for document in search.documents:
                found = _pages(f"{document.title} (found by: {search.sub_query})", document.text)
                pages += found
                supporting += found * document.is_supporting
        instance = QaTask(
            id=self.instance_id,
            track="dr",
            split="all",
            asks_first=self.reveal_mode == "immediate",
            turns=(PageRun(pages=tuple(pages)),),
            questions=(HopQuestion(text=self.question, answer=self.answer),),
        )
        return with_facts(instance, [_sources(self.grounding_facts, supporting or pages)])


class _PaperCodeQa(_Paper):
    instance_id: Text
    task_prompt: str = ""
    repo_context: str | None = None
    repo_files: dict[str, str] | None = None
    memory_files: dict[str, str]
    qa_pairs: list[_Pair] = Field(min_length=1)
    grounding_facts: list[_Fact] = []

    def instance(self) -> QaTask:
        code = {"Repository": self.repo_context or ""} | (self.repo_files or {})
        files = [*code.items(), *self.memory_files.items()]
        pages = [page for name, text in files for page in _pages(name, text)]
        instance = QaTask(
            id=self.instance_id,
            track="codeqa",
            split="all",
            brief=self.task_prompt,
            turns=(PageRun(pages=tuple(pages)),),
            questions=tuple(
                HopQuestion(text=p.question, answer=p.gold_answer) for p in self.qa_pairs
            ),
        )
        linked = (
            [fact for fact in self.grounding_facts if fact.id in pair.linked_fact_ids]
            for pair in self.qa_pairs
        )
        return with_facts(instance, [_sources(facts, pages) for facts in linked])


def _pages(title: str, text: str) -> list[str]:
    pages, used = [""], 0
    for sentence in _SENTENCE.findall(text):
        tokens = estimate_tokens(sentence)
        if used + tokens > PAGE_TOKENS:
            pages.append("")
            used = 0
        pages[-1] += sentence
        used += tokens
    return [f"{title}\n{page.rstrip()}" for page in pages if page.strip()]


def _sources(facts: Iterable[_Fact], pages: Sequence[str]) -> list[tuple[str, str]]:
    """The paper's facts are restatements. Each stands for the sentence that shares most words."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w{4,}|\d+", text.lower()))

    bodies = (page.partition("\n")[2] for page in pages)
    sentences = {each.strip(): words(each) for body in bodies for each in _SENTENCE.findall(body)}
    found = []
    for wanted in (words(fact.content) for fact in facts):
        shared, best = max((len(wanted & has), text) for text, has in sentences.items())
        if shared:
            found.append((best, best[:_EVIDENCE_CHARACTERS]))
    return found


def _instance(record: Any, place: str) -> QaTask:
    if isinstance(record, dict):
        record = lower_keys(record)
        if "format" not in record and "instance_id" in record:
            is_dr = "turns" in record
            return (_PaperDr if is_dr else _PaperCodeQa).model_validate(record).instance()
    check_version(record, FORMAT, 1, place)
    instance = QaTask.model_validate(record)
    steps = instance.steps()
    for fact in (fact for question in instance.questions for fact in question.facts):
        if not fact.delivered_at < fact.needed_at <= len(steps):
            raise FormatError(f"{place}: {fact.id} must be needed after it is delivered.")
        page = steps[fact.delivered_at - 1].page
        if fact.text not in page:
            raise FormatError(f"{place}: step {fact.delivered_at} lacks the text of {fact.id}.")
        if not any(each in page for each in fact.evidence):  # every miss would be put down to use
            raise FormatError(f"{place}: step {fact.delivered_at} lacks the evidence of {fact.id}.")
    return instance


def load_tasks(path: StrPath, track: str) -> dict[str, QaTask]:
    return _load(track, *stamped(Path(path).expanduser()))


@functools.lru_cache(maxsize=2)
def _load(track: str, file: Path, _modified: int) -> dict[str, QaTask]:
    def parse(record: Any, place: str) -> tuple[str, QaTask]:
        if (task := _instance(record, place)).track != track:
            raise FormatError(f"{place}: this task is for {task.track}, not {track}.")
        return task.id, task

    return read_with_unique_ids([file], parse, f"tasks. Make some with `memgym tasks {track}`.")
