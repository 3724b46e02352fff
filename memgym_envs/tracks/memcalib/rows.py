"""A task in the released row format, its prompts, and reading files of them."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from memgym_envs.tracks.memcalib.metrics import Level
from memgym_envs.tracks.task_files import read_with_unique_ids
from memgym_envs.utils.json_files import StrPath, stamped
from memgym_envs.utils.validation import LenientModel, Text

QUESTION_MARK = "Question: "


_Text = Annotated[Text, AfterValidator(str.strip)]
_any_case = BeforeValidator(lambda word: word.strip().upper() if isinstance(word, str) else word)


class Atom(LenientModel, frozen=True):
    atom_id: _Text
    parent_memory_id: _Text
    text: _Text
    u_star: Annotated[Level, _any_case]
    memory_action: str = ""
    usage_rubric: Any = None


class MemoryBlock(LenientModel, frozen=True):
    parent_memory_id: _Text
    atom_ids: tuple[_Text, ...] = Field(min_length=1)
    memory_text: _Text
    atomic_concat_text: _Text | None = None


class MemCalibTask(LenientModel, frozen=True):
    id: _Text
    domain: _Text
    question: _Text
    memory_blocks: tuple[MemoryBlock, ...] = Field(min_length=1)
    memories: tuple[Atom, ...]
    answer_form: str = ""  # shown after the question
    reference_answer: str = ""  # on a generated task, one that scores in full

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        listed = [name for block in self.memory_blocks for name in block.atom_ids]
        parents = [block.parent_memory_id for block in self.memory_blocks]
        for names in ([atom.atom_id for atom in self.memories], listed, parents):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"The id {repeated[0]!r} is used twice")
        homes = {n: block.parent_memory_id for block in self.memory_blocks for n in block.atom_ids}
        for atom in self.memories:
            if homes.pop(atom.atom_id, None) != atom.parent_memory_id:
                raise ValueError(
                    f"The atom {atom.atom_id!r} is not in its block, {atom.parent_memory_id!r}"
                )
        if homes:
            raise ValueError(f"A block lists {next(iter(homes))!r}, which is not in memories")
        for block, joined in zip(self.memory_blocks, self._joined(()).values(), strict=True):
            if block.atomic_concat_text not in (None, joined):
                raise ValueError(
                    f"atomic_concat_text of {block.parent_memory_id!r} must be its atoms' texts "
                    "with one space between"
                )
        return self

    @property
    def gold(self) -> dict[str, Level]:
        return {atom.atom_id: atom.u_star for atom in self.memories}

    @property
    def asking(self) -> str:
        return f"{QUESTION_MARK}{self.question}\n{self.answer_form}".rstrip()

    def prompt(self) -> str:
        """For evaluation: the blocks' fluent texts, then the question."""
        return self._prompt({n: each.memory_text for n, each in enumerate(self.memory_blocks, 1)})

    def prompt_without(self, *atom_ids: str) -> str:
        """For training: the other atoms' own texts. A block keeps its number, or goes if empty."""
        if unknown := set(atom_ids) - self.gold.keys():
            raise ValueError(f"{self.id} has no atom {min(unknown)!r}. Its `gold` lists them.")
        return self._prompt(self._joined(atom_ids))

    def _joined(self, deleted: Collection[str]) -> dict[int, str]:
        texts = {atom.atom_id: atom.text for atom in self.memories if atom.atom_id not in deleted}
        return {
            number: " ".join(texts[name] for name in block.atom_ids if name in texts)
            for number, block in enumerate(self.memory_blocks, 1)
        }

    def _prompt(self, blocks: Mapping[int, str]) -> str:
        listed = "".join(f"{number}. {text}\n" for number, text in blocks.items() if text)
        return f"Memories:\n{listed}\n{self.asking}"


def load_rows(*paths: StrPath) -> dict[str, MemCalibTask]:
    """Read MemCalib tasks from JSON or JSON Lines files, and return them by id."""
    return dict(_load(*(stamped(Path(path).expanduser()) for path in paths)))


@functools.lru_cache(maxsize=3)
def _load(*files: tuple[Path, int]) -> dict[str, MemCalibTask]:
    def parse(record: Any, _place: str) -> tuple[str, MemCalibTask]:
        row = MemCalibTask.model_validate(record)
        return row.id, row

    return read_with_unique_ids((file for file, _ in files), parse, "rows.")
