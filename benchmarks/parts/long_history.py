"""A Claude Code transcript of any size, in which an agent reads and edits real source files."""

import itertools
import json
import random
import re
from pathlib import Path

import networkx

CONTEXT_CHARACTERS = 500_000  # about 160,000 tokens
_READ_LINES = 90


def _excerpts():
    """Each pass renames the identifiers, so that a longer log gains nothing from caches."""
    files = sorted(Path(networkx.__file__).parent.rglob("*.py"))
    for lap, file in ((lap, file) for lap in itertools.count() for file in files):
        text = file.read_text(encoding="utf-8")
        lines = (re.sub(r"\b[a-z]{4,}\b", rf"\g<0>{'xyzw'[lap % 4] * lap}", text)).split("\n")
        for start in range(0, len(lines), _READ_LINES):
            shown = enumerate(lines[start : start + _READ_LINES], start + 1)
            yield f"/repo/v{lap}/{file.name}", start, "\n".join(f"{n:6}→{s}" for n, s in shown)


def _lines(context_characters):
    rng, read, held = random.Random(0), [], 0
    yield "user", "Tidy the graph library, one module at a time.", {}
    for step, excerpt in enumerate(_excerpts()):
        read.append(excerpt)
        path, start, text = rng.choice(read[-300:]) if step % 7 == 6 else excerpt
        name, given = "Read", {"file_path": path, "offset": start}
        if step % 3 == 2:
            old = rng.choice(read[-40:])[2][-400:]
            name, given = "Edit", {"file_path": path, "old_string": old, "new_string": old.title()}
            text = f"{path} was changed."
        use = {"type": "tool_use", "id": f"t{step}", "name": name, "input": given}
        yield "assistant", [{"type": "text", "text": f"Next is {path}, from line {start}."}], step
        yield "assistant", [use], step
        yield "user", [{"type": "tool_result", "tool_use_id": f"t{step}", "content": text}], {}
        if (held := held + len(text) + len(str(given))) > context_characters:
            notes = (
                f"- In {p} I tidied the part after line {s}: {t[-90:]!r}" for p, s, t in read[-70:]
            )
            yield "system", None, {"subtype": "compact_boundary"}
            yield "user", "\n".join(notes), {"isCompactSummary": True}
            held = 0


def write_history(path, size, context_characters=CONTEXT_CHARACTERS):
    with path.open("w", encoding="utf-8") as file:
        for number, (kind, content, more) in enumerate(_lines(context_characters)):
            line = {"type": kind, "uuid": f"u{number}", "parentUuid": f"u{number - 1}"}
            if kind == "assistant":
                line["message"] = {"role": kind, "id": f"m{more}", "content": content}
            else:
                line |= more | ({"message": {"role": kind, "content": content}} if content else {})
            if (size := size - file.write(json.dumps(line) + "\n")) < 0:
                return
