"""Memory files. They live here, never on the host, and every write makes a new store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from memgym_envs.memory_spaces.operations import Refused
from memgym_envs.memory_spaces.tokens import Count
from memgym_envs.utils.text_diff import changed_lines

MAX_FILES = 256
MAX_PATH_LENGTH = 200
# Counts of parts do not add up exactly, so a file is counted whole after an edit for each so many
# characters of it.
_CHARACTERS_FOR_AN_EDIT = 8000
NO_MATCH = "No line matches."


class File(NamedTuple):
    text: str
    lines: int
    tokens: int  # its path's too, or names would be free storage
    edits: int = 0  # since all of it was last counted


Files = Mapping[str, File]


def split_lines(text: str) -> list[str]:
    """Only a newline ends a line: str.splitlines would also split on form feeds and the like."""
    return text.removesuffix("\n").split("\n") if text else []


def _is_unended(text: str) -> bool:
    return bool(text) and not text.endswith("\n")


def _joined(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _numbered(lines: list[str], first: int) -> str:
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def _overwritten(old: str, new: str) -> str:
    """The lines that are gone. One that only grew at its ends, by whole words, is not."""
    kept = set(new.split("\n"))
    gone = [line for line in old.split("\n") if line not in kept and line.strip()]
    if len(gone) == 1 and (start := new.find(gone[0])) >= 0:
        end = start + len(gone[0])
        if not (new[max(start - 1, 0) : start].isalnum() or new[end : end + 1].isalnum()):
            return ""
    return "\n".join(gone)


def clean_path(path: str) -> str:
    """`notes.md` and `/memories/notes.md` are one file. The root is ""."""
    if len(path) > MAX_PATH_LENGTH or not path.isprintable():
        raise Refused(f"A path must be one line of at most {MAX_PATH_LENGTH} characters.")
    parts = [part for part in path.strip().split("/") if part not in ("", ".")]
    outside = ".." in parts or (
        path.strip().startswith("/") and parts[:1] not in ([], ["memories"])
    )
    if outside:
        raise Refused(f"{path} is outside /memories. Use a name such as notes.md.")
    while parts[:1] == ["memories"]:
        del parts[0]
    return "/".join(parts)


@dataclass
class FileEdit:
    """One operation on a store. Each public method is an operation and returns its result.

    Afterwards `files` is the new store, and `destroyed` counts the tokens that were overwritten
    or deleted.
    """

    files: Files
    budget: int
    count_tokens: Count
    destroyed: int = field(default=0, init=False)

    def view(self, path: str, view_range: list[int] | None = None) -> str:
        name = clean_path(path)
        if name not in self.files:
            found = (f"{each} ({self.files[each].lines} lines)" for each in self._under(name))
            return "\n".join(found) or "There are no files."
        lines = split_lines(self.files[name].text)
        if not lines:
            return f"{name} is empty."
        first, last = (*view_range, 0)[:2] if view_range else (1, -1)
        last = len(lines) if last == -1 else min(last, len(lines))
        if len(view_range or ()) not in (0, 2) or not 1 <= first <= last:
            raise Refused(f"view_range must be [first, last] within 1 to {len(lines)}.")
        return _numbered(lines[first - 1 : last], first)

    def create(self, path: str, file_text: str) -> str:
        name = clean_path(path)
        return self._write(name, file_text)

    def str_replace(self, path: str, old_str: str, new_str: str = "") -> str:
        name, text = self._read(path)
        if not old_str or (found := text.count(old_str)) == 0:
            raise Refused(f"old_str is not in {name}. View the file and copy the text exactly.")
        if found > 1:
            raise Refused(f"old_str is in {name} {found} times. Include more text around it.")
        return self._write(name, text.replace(old_str, new_str))

    def insert(self, path: str, insert_line: int, insert_text: str) -> str:
        name, text = self._read(path)
        lines = split_lines(text)
        if not 0 <= insert_line <= len(lines):
            raise Refused(f"insert_line must be within 0 to {len(lines)}.")
        lines.insert(insert_line, insert_text.removesuffix("\n"))
        return self._write(name, _joined(lines))

    def delete(self, path: str) -> str:
        if not (name := clean_path(path)):
            raise Refused("The root cannot be deleted. Name a file or a folder.")
        doomed = set(self._under(name))
        self.destroyed = sum(self.files[each].tokens for each in doomed)
        self.files = {each: file for each, file in self.files.items() if each not in doomed}
        return f"Deleted {name}."

    def rename(self, old_path: str, new_path: str) -> str:
        old, new = clean_path(old_path), clean_path(new_path)
        if not old or not new or f"{new}/".startswith(f"{old}/"):
            raise Refused("Give two different names, neither the root nor one inside the other.")
        moving = {each: self.files[each].text for each in self._under(old)}
        if any(f"{each}/".startswith(f"{new}/") for each in self.files):
            raise Refused(f"{new} already exists.")
        self.files = {each: file for each, file in self.files.items() if each not in moving}
        for each, text in moving.items():
            self._write(clean_path(new + each.removeprefix(old)), text)
        return f"Renamed {old} to {new}."

    def append(self, path: str, text: str) -> str:
        name, added = clean_path(path), text.removesuffix("\n") + "\n"
        if (old := self.files.get(name)) is None:
            return self._write(name, added)
        gap = "\n" if old.text and not old.text.endswith("\n") else ""
        # Only the new text is counted, so that appending does not slow down as a file grows.
        lines, tokens = old.lines + added.count("\n"), old.tokens + self.count_tokens(gap + added)
        return self._store(name, File(old.text + (gap + added), lines, tokens, old.edits))

    def search(self, query: str, path: str = "") -> str:
        found = [
            f"{name}:{number}: {line}"
            for name in self._under(clean_path(path))
            for number, line in self._matches(name, query)
        ]
        return "\n".join(found) or NO_MATCH

    def tail(self, path: str, lines: int) -> str:
        name, text = self._read(path)
        if lines < 1:
            raise Refused("lines must be at least 1.")
        last = split_lines(text)[-lines:]
        return _numbered(last, self.files[name].lines - len(last) + 1) or f"{name} is empty."

    def count(self, path: str, query: str) -> str:
        return str(len(self._matches(self._read(path)[0], query)))

    def upsert(self, path: str, key: str, text: str) -> str:
        name, key = clean_path(path), key.strip()
        if not key or "\n" in key:
            raise Refused("key must be one line, and not empty.")
        entry = f"{key}: {' '.join(split_lines(text))}"
        old = self.files[name].text if name in self.files else ""
        start = 0 if old.startswith(f"{key}: ") else old.find(f"\n{key}: ") + 1 or None
        if start is None:
            return self.append(name, entry)
        end = old.find("\n", start)
        return self._write(name, "".join([old[:start], entry, old[end:] if end >= 0 else "\n"]))

    def _under(self, name: str) -> list[str]:
        found = [each for each in self.files if not name or f"{each}/".startswith(f"{name}/")]
        if name and not found:
            raise Refused(f"There is no {name}. View /memories to list the files.")
        return sorted(found)

    def _read(self, path: str) -> tuple[str, str]:
        name = clean_path(path)
        if name not in self.files:
            raise Refused(f"There is no file {name or path}. View /memories to list the files.")
        return name, self.files[name].text

    def _matches(self, name: str, query: str) -> list[tuple[int, str]]:
        lines, wanted = enumerate(split_lines(self.files[name].text), 1), query.casefold()
        return [(number, line) for number, line in lines if wanted in line.casefold()]

    def _write(self, name: str, text: str) -> str:
        count, old = self.count_tokens, self.files.get(name)
        if old and old.edits < len(old.text) // _CHARACTERS_FOR_AN_EDIT:
            was, now = changed_lines(old.text, text)
            self.destroyed = count(_overwritten(was, now))
            lines = old.lines + now.count("\n") - was.count("\n")
            lines += _is_unended(text) - _is_unended(old.text)
            tokens = max(old.tokens + count(now) - count(was), count(name))
            return self._store(name, File(text, lines, tokens, old.edits + 1))
        if old:
            self.destroyed = count(_overwritten(old.text, text))
        return self._store(name, File(text, len(split_lines(text)), count(name) + count(text)))

    def _store(self, name: str, file: File) -> str:
        if name not in self.files:
            if not name or any(
                each.startswith(f"{name}/") or name.startswith(f"{each}/") for each in self.files
            ):
                raise Refused(f"/memories/{name} is a folder, or lies inside a file.")
            if len(self.files) >= MAX_FILES:
                raise Refused(f"There are {MAX_FILES} files already. Delete or merge some.")
        self.files = {**self.files, name: file}
        if (total := total_tokens(self.files)) > self.budget:
            raise Refused(
                f"The files would hold {total} tokens and the limit is {self.budget}. "
                "Write less, or delete something first."
            )
        return f"Saved {name}."


def total_tokens(files: Files) -> int:
    return sum(file.tokens for file in files.values())
