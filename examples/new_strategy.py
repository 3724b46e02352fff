"""Writes a strategy that summarises old steps, and compares it with two that are built in.

Run `python examples/new_strategy.py`. It needs no model, and writes to runs/first-person.
"""

import memgym_envs


class FirstPerson:
    """When the context is full, replaces its older half with what the user said about themself."""

    def reset(self):
        pass

    def manage(self, view):
        if view.used <= view.limit or not (old := view.steps[: len(view.steps) // 2]):
            return []
        text = "\n".join(step.observation for step in old).replace(". ", ".\n")
        said = [line for line in text.splitlines() if {"I", "my", "My", "me"} & set(line.split())]
        summary = "\n".join(line for line in said[-40:] if not line.endswith("?"))
        return [{"op": "condense", "first": old[0].first, "last": old[-1].last, "summary": summary}]


results = memgym_envs.compare(
    "MemGym/AMemGym-v0",
    [FirstPerson, "window", "summary"],
    episodes=4,
    out="runs/first-person",
    options={"difficulty": "paper", "budget": 1500, "periods": 4},
    restart=True,  # so that you can edit the class and run this again
)
for row in results["rows"]:
    print(f"{row['strategy']:12} {row['score']:.2f}")
