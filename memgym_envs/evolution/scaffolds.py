"""AutoMem's first loop: revising the scaffold."""

import functools
import itertools
import random
from collections.abc import Iterator, Sequence

from memgym_envs.evolution import gate
from memgym_envs.evolution.protocols import Brief, LedgerEntry, Proposal, Subject, Tested, Version
from memgym_envs.evolution.scaffold_edits import ScaffoldEdit, edits_of
from memgym_envs.evolution.symptoms import Symptom, symptoms
from memgym_envs.evolution.task_splits import TaskSplits
from memgym_envs.harness.bench.scores import mean_figures
from memgym_envs.harness.replay.recorded_episodes import as_recorded_episode
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.operations import FILE_OPERATIONS
from memgym_envs.memory_spaces.scaffold import (
    Scaffold,
    checked_scaffold,
    parse_scaffold,
    parse_settings,
    scaffold_text,
)
from memgym_envs.wrappers import Trajectory

_GUIDE = f"""You revise a scaffold: the TOML file that lays out an agent's memory files. Change \
only [memory]. Its keys are:
- operations: those allowed, of {", ".join(FILE_OPERATIONS)}
- recent_steps: how many earlier steps stay in the context; leave it out for as many as fit
- log, plan: the agent's instructions for writing, and for reading and acting
- skip_known: whether lines that are in sight are not written again
- files: a list of tables with path; holds (its schema in words); initial (its first lines); \
topics (the kinds of note that go here, "*" for the rest); write ("append", or "upsert" for one \
line to a key); show (how many of its newest lines are always shown, or "all"); keep (prune to \
this many)"""
_HOOKS = """
- hook: Python that defines after_step(observation: str, files: dict[str, str]). It runs after \
each action, with the standard library only, and returns a list of writes, such as \
{"op": "upsert", "path": "state.txt", "key": "health", "text": "7"}"""


def passages_of(episode: Trajectory) -> Iterator[str]:
    """Every step whole, what each made the agent lose, and the files at the end."""
    records = [{"info": {}}, *episode.steps]
    for record, step in zip(records, as_recorded_episode(episode).steps, strict=True):
        lost = sum(event["tokens_removed"] for event in record["info"].get("condensations", ()))
        yield "\n".join(map(text_of, step)) + f"\n({lost} tokens left memory)" * bool(lost)
    yield f"It ended as {episode.end_reason}, with a score of {episode.total_reward:.3f}."
    for path, text in episode.at(episode.header["step"] + len(episode.steps)).files.items():
        yield f"The file {path} at the end:\n{text}"


def _proposal(scaffold: Scaffold, edits: Sequence[ScaffoldEdit], diagnosis: str) -> Proposal:
    rules = functools.reduce(lambda rules, edit: edit.applied(rules), edits, scaffold.memory)
    text = scaffold_text(scaffold.model_copy(update={"memory": rules}))
    return Proposal(text, diagnosis, " ".join(each.change for each in edits))


class Scaffolds:
    suffix = ".toml"
    figures: Sequence[str] = (*gate.WASTE, "tokens_per_step")

    def __init__(self, splits: TaskSplits, start: Scaffold, hooks: bool = False) -> None:
        self._splits, self._play, self._hooks = splits, start.play, hooks
        self.start = scaffold_text(start)
        self._symptoms: dict[str, list[Symptom]] = {}

    def checked(self, proposed: str, current: Version, number: int) -> str:
        data = parse_settings(proposed, "The scaffold")
        if not (isinstance(data, dict) and data.get("memory")):
            raise ValueError("No scaffold was given. End with its [memory] in a fenced block.")
        data = {key: value for key, value in data.items() if key not in ("format", "version")}
        scaffold = checked_scaffold({"play": self._play, **data}, "The scaffold")
        if scaffold.play != self._play:
            raise ValueError("[play] must stay as it is, so that a gain is memory's.")
        if scaffold.memory.hook and not self._hooks:
            raise ValueError("Hooks are off in this run. Leave out memory.hook.")
        return scaffold_text(scaffold)

    def play(self, version: Version, stage: str) -> list[Episode]:
        file = self._splits.out / (name := f"versions/{version.name}.toml")
        self._splits.output.write({name: version.text})
        if stage == "selection" and parse_scaffold(version.text, version.name).memory.hook:
            # An error may quote what the hook saw, so the reviewer hears only of its own episodes.
            for episode in self._splits.recordings(self.play(version, "review")):
                if failure := episode.steps[-1]["info"].get("hook_error"):
                    raise ValueError(failure)
        return self._splits.play(
            version.name, f"files('{file}'{', hooks=True' * self._hooks})", stage
        )

    def brief(self, current: Version, number: int) -> Brief:
        played = self.play(current, "review")
        found = mean_figures([{"score": each["score"], **each["figures"]} for each in played])
        figures = {name: round(value, 3) for name, value in found.items() if type(value) is float}
        material = map(passages_of, self._splits.recordings(played))
        return Brief(_GUIDE + _HOOKS * self._hooks, current.text, figures, material)

    def suggestions(self, current: Version, number: int) -> Iterator[Proposal]:
        """All symptoms at once, then a kind at a time, in pairs, and each remedy alone."""
        scaffold = parse_scaffold(current.text, current.name)
        if current.name not in self._symptoms:
            recordings = self._splits.recordings(self.play(current, "review"))
            self._symptoms[current.name] = symptoms(recordings, scaffold.memory)
        edits = edits_of(scaffold.memory)
        remedies = {
            symptom: fitting
            for symptom in self._symptoms[current.name]
            if (
                fitting := [
                    e for e in edits if symptom.kind in e.cures and symptom.path in ("", e.path)
                ]
            )
        }
        kinds = list(dict.fromkeys(symptom.kind for symptom in remedies))
        for chosen in (kinds, *zip(kinds), *itertools.combinations(kinds, 2)):
            if treated := [symptom for symptom in remedies if symptom.kind in chosen]:
                firsts = {remedies[each][0].change: remedies[each][0] for each in treated}
                yield _proposal(scaffold, list(firsts.values()), "; ".join(map(str, treated)) + ".")
        for symptom, fitting in remedies.items():
            yield from (_proposal(scaffold, [each], f"{symptom}.") for each in fitting)

    def final_test(self, first: Version, best: Version) -> dict[str, Tested]:
        return {each.name: Tested(self.play(each, "test")) for each in (first, best)}


def at_random(
    subject: Subject, current: Version, entries: Sequence[LedgerEntry]
) -> Proposal | None:
    """The control: one to three of the same edits, with no look at the recordings."""
    scaffold = parse_scaffold(current.text, current.name)
    seed = f"{len(entries)} {current.text}".encode(errors="replace")
    rng, edits = random.Random(seed), edits_of(scaffold.memory)
    chosen = rng.sample(edits, min(rng.randint(1, 3), len(edits)))
    return _proposal(scaffold, chosen, "Chosen at random.")
