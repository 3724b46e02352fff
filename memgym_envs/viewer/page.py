"""The report's one file. Its data is JSON, which the script puts on the page only as text."""

import base64
import hashlib
from pathlib import Path
from string import Template

from memgym_envs.utils.journal import Progress
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.utils.outputs import claim
from memgym_envs.viewer.sources import ReportData, as_json, gather

_HERE = Path(__file__).parent
_SCRIPTS = (
    *("draw.js", "address.js", "charts.js", "run.js", "timeline.js", "messages.js", "needs.js"),
    *("changes.js", "files.js", "beside.js", "overview.js", "curve.js", "main.js"),
)
_STYLES = ("style.css", "run.css", "episode.css")


def _data(name: str, text: str) -> str:
    """With no `<`, nothing in it can end the element."""
    escaped = text.replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{escaped}</script>'


def write_report(
    run: StrPath,
    out: StrPath | None = None,
    *,
    tasks: int = 6,
    task: str | None = None,
    progress: Progress = lambda *_: None,
) -> Path:
    """The arguments are those of `memgym view`. Returns the file."""
    run = Path(run)
    is_whole = run.name in ("results.json", "ledger.json")
    beside = run.parent / "report.html" if is_whole else run.parent / f"{run.stem}.html"
    out = Path(out) if out else run / "report.html" if run.is_dir() else beside
    if out.suffix.lower() not in (".html", ".htm") or out.resolve() == run.resolve():
        raise ValueError(f"The report needs a name of its own that ends in .html, not {out}.")
    if not run.exists():
        raise FormatError(f"Cannot read {run}: No such file or directory.")
    with claim(out, "view", {}, run) as output:
        output.write(
            {out.name: _page(gather(run, tasks, task, progress), run.parent if is_whole else run)}
        )
    return out


def _page(shown: ReportData, run: Path) -> str:
    summary = {
        "title": run.resolve().name,
        "sections": [each._asdict() for each in shown.sections],
        "rows": shown.rows,
        "notes": shown.notes,
        "kept": {"command": shown.command, "played": shown.played, "recorded": shown.recorded},
        "episodes": [listed for listed, _ in shown.episodes],
    }
    data = {"run": as_json(summary)} | {f"episode-{n}": e[1] for n, e in enumerate(shown.episodes)}
    script = "\n".join((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return Template((_HERE / "page.html").read_text(encoding="utf-8")).substitute(
        style="".join((_HERE / name).read_text(encoding="utf-8") for name in _STYLES),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data="\n".join(map(_data, data, data.values())),
    )
