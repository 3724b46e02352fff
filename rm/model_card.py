"""What a trained scorer says about itself."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from memgym_envs.rm.calibration import Array, Calibration
from memgym_envs.rm.evaluation.metrics import evaluate
from memgym_envs.rm.rows import Row
from memgym_envs.utils.journal import write_atomically

_CARD = """\
---
{front}tags: [memgym, reward-model]
---

# MEMRM

It gives P(SAFE): the probability that a compression of an agent's context lost nothing needed.

```python
from memgym_envs import rm

p_safe = rm.load("THIS_FOLDER_OR_HUB_ID").score([(messages_before, messages_after)])
```

A program or a model assigned the labels. It may have learnt the habits of the reasoners named below
and no more, and its probabilities hold for this mix of rows.
Test it on your own with `memgym rm eval`.

| Setting | Value |
|---|---|
{settings}

## Trained on

{trained_on}

## On the calibration split

These rows fitted the temperature, the threshold and the selection rule, so they flatter it.

{figures}
"""


def describe_rows(rows: Sequence[Row]) -> dict[str, Any]:
    """Evaluation reads from it which tracks and strategies were held out."""
    counts = {
        f"{field}s": dict(sorted(Counter(getattr(row, field) for row in rows).items()))
        for field in ("source", "method", "kind", "reasoner")
    }
    harmful = round(sum(row.harmful for row in rows) / len(rows), 3)
    return {"rows": len(rows), "tasks": len({r.group for r in rows}), "harmful": harmful, **counts}


def card_for(
    trained_on: Sequence[Row], held_out: Sequence[Row], calibration: Calibration, margins: Array
) -> dict[str, Any]:
    p_safe = calibration.p_safe(margins)
    coverage = float(calibration.trusts([row.pair for row in held_out], p_safe).mean())
    figures = evaluate(held_out, p_safe) | {"coverage": coverage}
    return {"trained_on": describe_rows(trained_on), "calibration_split": figures}


def _listed(facts: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"`{name}` {shown(each)}" for name, each in value.items())
        if isinstance(value, list):
            return " to ".join(map(shown, value))
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    return "\n".join(f"- {name}: {shown(value)}" for name, value in facts.items())


def write_card(
    folder: Path, card: Mapping[str, Any], calibration: Calibration, settings: Mapping[str, Any]
) -> None:
    fitted = {name: round(getattr(calibration, name), 3) for name in ("temperature", "threshold")}
    run = {f"{name} run": card["run"][name] for name in ("steps", "minutes")}
    base = settings["base"]
    text = _CARD.format(
        front="" if Path(base).is_absolute() else f"base_model: {json.dumps(base)}\n",
        settings="\n".join(f"| {k} | `{v}` |" for k, v in {**settings, **run, **fitted}.items()),
        trained_on=_listed(card["trained_on"]),
        figures=_listed(card["calibration_split"]),
    )
    write_atomically(folder / "README.md", text)
