"""A strategy of your own, beside two that are built in."""

import memgym_envs


class FirstPerson:
    """When the context is full, keeps what the user said about themself."""

    def reset(self):
        pass

    def manage(self, view):
        if view.used <= view.limit or not (old := view.steps[: len(view.steps) // 2]):
            return []
        text = "\n".join(step.observation for step in old).replace(". ", ".\n")
        said = [line for line in text.splitlines() if {"I", "my", "My", "me"} & set(line.split())]
        summary = "\n".join(line for line in said[-40:] if not line.endswith("?"))
        return [{"op": "condense", "first": old[0].first, "last": old[-1].last, "summary": summary}]


options = {"difficulty": "paper", "budget": 1500, "periods": 4}
results = memgym_envs.compare(
    "MemGym/AMemGym-v0", [FirstPerson, "window", "summary"], 4, "runs/mine", options, restart=True
)
for row in results["rows"]:
    print(f"{row['strategy']:12} {row['score']:.2f}")
