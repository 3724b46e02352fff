"""What recordings show to be wrong with a scaffold, as shares between 0 and 1."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memgym_envs.harness.bench.scores import mean_figures
from memgym_envs.harness.metrics.behaviour import behaviour
from memgym_envs.memory_spaces.actions import calls_in, checked_action
from memgym_envs.memory_spaces.files import split_lines
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.scaffold import MemoryRules
from memgym_envs.wrappers import Trajectory

_LOOKS = 40  # at the prompt, in an episode

TOLD = {
    "unseen": "{:.0%} of the newest lines of {path} were out of sight",
    "superseded": "{:.0%} of the lines of {path} have a newer one with the same key",
    "pruned": "{:.0%} of the lines written to {path} were pruned",
    "redundant_writes": "{:.0%} of written lines were in the file already",
    "refused_writes": "{:.0%} of writes were refused",
    "forbidden": "{:.0%} of operations were ones that the scaffold lacks",
    "unproductive": "{:.0%} of steps were stuck or undid the one before",
    "silent": "{:.0%} of episodes left no notes",
    "amnesia": "{:.0%} of prompts held no step before the newest",
}


class Symptom(NamedTuple):
    share: float
    kind: str
    path: str = ""

    def __str__(self) -> str:
        return TOLD[self.kind].format(self.share, path=self.path)


def _tally(episode: Trajectory, rules: MemoryRules) -> Iterator[tuple[str, str, int, int]]:
    """A kind, a file, how often it was seen, and out of how many."""
    every, files = len(episode.steps) // _LOOKS + 1, dict[str, str]()
    for moment in episode.shared_moments():
        files = moment.files
        if moment.step % every == 0 and moment.step > 1:
            prompt = "\n".join(map(text_of, moment.messages))
            for path, text in files.items():
                lines = dict.fromkeys(split_lines(text)[-200:])
                yield "unseen", path, sum(line not in prompt for line in lines), len(lines)
            yield "amnesia", "", rules.recent_steps == 0, 4  # it is only a suspicion
    written = Counter[str]()
    for step in episode.steps:
        for call in calls_in(checked_action(step["action"])):
            is_forbidden = "The operations are" in call.get("error", "")
            yield "forbidden", "", is_forbidden, is_forbidden or "memory" in call
            if (operation := call.get("memory", {})).get("op") == "append":
                written[operation.get("path", "")] += len(split_lines(operation.get("text", "")))
    for path, text in files.items():
        keys = [line.partition(": ")[0] for line in split_lines(text) if ": " in line]
        yield "superseded", path, len(keys) - len(set(keys)), len(split_lines(text))
    for rule in rules.files:
        if rule.keep and rule.path in files:
            held = len(split_lines(files[rule.path]))
            # Upserted lines cannot be counted, but a file this long is about to be pruned.
            count = written[rule.path] or 2 * held * (held >= rule.keep)
            yield "pruned", rule.path, max(count - held, 0), count
    initial = {rule.path: rule.initial.strip() for rule in rules.files}
    yield "silent", "", all(text.strip() == initial.get(p, "") for p, text in files.items()), 1


def symptoms(episodes: Sequence[Trajectory], rules: MemoryRules) -> list[Symptom]:
    """The worst first."""
    seen, total = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for episode in episodes:
        for kind, path, count, out_of in _tally(episode, rules):
            seen[kind, path] += count
            total[kind, path] += out_of
    found = [Symptom(seen[key] / total[key], *key) for key in total if total[key]]
    figures = mean_figures(list(map(behaviour, episodes)))
    found += [Symptom(figures[kind] or 0, kind) for kind in ("redundant_writes", "refused_writes")]
    found.append(Symptom((figures["stuck"] or 0) + (figures["oscillating"] or 0), "unproductive"))
    return sorted((each for each in found if each.share >= 0.02), reverse=True)
