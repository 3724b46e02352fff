"""The demo's results as one HTML page, with the learning curves in SVG."""

from collections.abc import Iterable, Sequence
from html import escape

from demo.learning import NAMES, Curves
from memgym_envs.harness.tables import Section

WIDTH, HEIGHT = 520, 330
LEFT, RIGHT, TOP, BOTTOM = 56, 500, 34, 282  # of the plot inside it
STYLE = """
:root { color-scheme: light dark; }
body { max-width: 720px; margin: auto; padding: 8px 16px; font: 16px/1.5 system-ui, sans-serif; }
h2 { margin-top: 32px; font-size: 20px; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; white-space: nowrap; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 18px 3px 0; border-bottom: 1px solid #8885; text-align: left; }
svg { max-width: 640px; fill: currentColor; font-size: 15px; }
line { stroke: #8884; }
polyline { fill: none; stroke: currentColor; stroke-linejoin: round; opacity: 0.45; }
polyline.mean { stroke-width: 3.5; opacity: 1; }
.shaped { color: #2b7fd4; }
.plain { color: #c96f0a; }
"""


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _plot(curves: Curves) -> str:
    xs = [LEFT + (RIGHT - LEFT) * done / curves.episodes[-1] for done in curves.episodes]

    def y(score: float) -> float:
        return BOTTOM + (TOP - BOTTOM) * score

    def line(scores: Iterable[float], kind: str) -> str:
        points = " ".join(f"{x:.1f},{y(score):.1f}" for x, score in zip(xs, scores, strict=True))
        return f'<polyline class="{kind}" points="{points}"/>'

    parts = [_text(0, 16, "Test tasks solved", "start")]
    for level in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<line x1="{LEFT}" x2="{RIGHT}" y1="{y(level)}" y2="{y(level)}"/>')
        parts.append(_text(LEFT - 8, y(level) + 5, f"{level:.0%}", "end"))
    parts += (_text(x, BOTTOM + 20, str(n)) for x, n in zip(xs, curves.episodes, strict=True))
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 6, "Training episodes"))
    for row, (kind, name) in enumerate(zip(("shaped", "plain"), NAMES, strict=True)):
        runs = getattr(curves, kind)
        lines = "".join(line(run, "run") for run in runs) + line(runs.mean(axis=0), "mean")
        label = _text(LEFT + 8, TOP + 24 + 22 * row, f"\u2501 {name}", "start")
        parts.append(f'<g class="{kind}" font-weight="600">{lines}{label}</g>')
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Learning curves">'
        f"{''.join(parts)}</svg><p>Each thin line is one run, and a thick line is their mean.</p>"
    )


def _table(section: Section) -> str:
    lines = [("th", section.headings), *(("td", row) for row in section.rows)]
    rows = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) for tag, cells in lines)
    return f'<div class="scroll"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


def _part(section: Section, answer: str, figure: str) -> str:
    notes = "".join(f"<p>{escape(note)}</p>" for note in section.notes)
    return f"<h2>{escape(section.title)}</h2><p><b>{escape(answer)}</b></p>{figure}{notes}"


def page(sections: Sequence[Section], answers: Sequence[str], curves: Curves) -> str:
    first, second = map(_part, sections, answers, (_table(sections[0]), _plot(curves)))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>MemGym demo</title>
<style>{STYLE}</style>
<h1>MemGym demo</h1>
{first}
<p><a href="report.html">The full report</a> shows what each memory forgot, step by step.</p>
{second}
</html>
"""
