"""AMemGym's self-evolution: revising what an assistant is told to write, between periods."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from memgym_envs.evolution.protocols import Brief, Proposal, Tested, Version
from memgym_envs.evolution.run import run_loop
from memgym_envs.evolution.settings import EvolveSettings
from memgym_envs.evolution.task_splits import TaskSplits
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.runs import Episode
from memgym_envs.memory_spaces.messages import is_recall, without_status
from memgym_envs.memory_spaces.strategies import make_strategy
from memgym_envs.memory_spaces.strategies.assistants import Instructed, skipped_phrases
from memgym_envs.memory_spaces.strategies.extraction import words
from memgym_envs.tracks.amemgym.scoring import QUIZ_FAILURES
from memgym_envs.wrappers import Trajectory

FORMAT, VERSION = "memgym-write-policy", 1
ARMS = ("none", "question-only", "complete")
MAX_CHARACTERS = 4000
_PHRASE_WORDS, _PHRASES = 3, 6
_GUIDE = (
    "You revise the instructions by which an assistant decides what to note about its user. Memory "
    "has little room, and later questions ask which advice suits the user as they then are. The "
    "instructions must suit any user, so name no one's details. A line such as `Skip: one phrase; "
    "another` keeps out sentences that have those phrases."
)


class AnsweredQuestion(NamedTuple):
    question: str
    options: str
    reply: str
    is_right: bool
    memories: list[str]
    evidence: list[tuple[str, ...]]  # for each state: what the user said, and last its value

    def feedback(self, arm: str) -> str:
        lines = [f"Question: {self.question}", "Memories shown:", *self.memories]
        if arm == "complete":
            verdict = "right" if self.is_right else "wrong"
            lines += ["Options:", self.options, f"Chosen: {self.reply}, which was {verdict}."]
            lines += [f'It depended on {each[-1]}, said as "{each[0]}".' for each in self.evidence]
        return "\n".join(lines)


def questions_in(episode: Trajectory) -> Iterator[tuple[int, AnsweredQuestion]]:
    """Each with its period."""
    befores = zip(episode.shared_moments(), [{"info": {}}, *episode.steps], strict=True)
    for (moment, before), step in zip(befores, episode.steps, strict=False):
        if before["info"].get("phase") != "question" or not step["info"]:
            continue
        shown = before["whole"][-1]["content"].partition("[Question]\n")[2]
        question, *options, _ = without_status(shown).split("\n")
        recalls = (without_status(m["content"]) for m in moment.messages if is_recall(m))
        memories = [line for text in recalls for line in text.split("\n")[1:]]
        evidence = [fact.evidence for fact in moment.facts if fact.needed_for == question]
        reply = step["action"]["task"] or step["action"]["reply"]
        is_right = step["info"]["task_reward"] > 0
        yield (
            before["info"]["period"],
            AnsweredQuestion(question, "\n".join(options), reply, is_right, memories, evidence),
        )


def _phrases(line: str) -> set[str]:
    clauses = (clause.split() for clause in re.split("[,;.]", line.lower()))
    runs = (said[n : n + _PHRASE_WORDS] for said in clauses for n in range(len(said)))
    return {phrase for run in runs if len(run) == _PHRASE_WORDS and words(phrase := " ".join(run))}


def idle_phrases(users: Sequence[Sequence[AnsweredQuestion]], arm: str) -> list[tuple[str, int]]:
    """Phrases that fill memory and that nothing was seen to need, with the lines that each has."""
    asked = [each for user in users for each in user]
    lines = [
        (n, line) for n, user in enumerate(users) for line in {m for a in user for m in a.memories}
    ]
    if arm == "complete":
        needed = {text[0] for each in asked for text in each.evidence}
        wanted = {line for _, line in lines if any(text in line for text in needed)}
    else:
        cues = {word for each in asked for word in words(each.question)}
        wanted = {line for _, line in lines if len(cues.intersection(words(line))) > 1}
    spared = {phrase for line in wanted for phrase in _phrases(line)}
    left = [(user, _phrases(line) - spared) for user, line in sorted(lines) if line not in wanted]
    found: list[tuple[str, int]] = []
    while len(found) < _PHRASES:
        counts = Counter(phrase for _, own in left for phrase in sorted(own))
        # One user's turn of phrase says nothing of the next one.
        common = (p for p, _ in counts.most_common() if len({u for u, own in left if p in own}) > 2)
        if (phrase := next(common, None)) is None:
            break
        found.append((phrase, counts[phrase]))
        left = [(user, own) for user, own in left if phrase not in own]
    return found


def _text(instructions: dict[int, str]) -> str:
    periods = [{"from_period": n, "lines": text.split("\n")} for n, text in instructions.items()]
    return (
        json.dumps({"format": FORMAT, "version": VERSION, "instructions": periods}, indent=1) + "\n"
    )


def instructions_in(text: str) -> dict[int, str]:
    return {
        each["from_period"]: "\n".join(each["lines"]) for each in json.loads(text)["instructions"]
    }


def _latest(version: Version) -> str:
    return list(instructions_in(version.text).values())[-1]


class WritePolicy:
    """Round N sees the questions of period N - 1, and changes the writes from period N on."""

    suffix = ".json"
    figures: Sequence[str] = (*FAILURES, *QUIZ_FAILURES)

    def __init__(self, splits: TaskSplits, assistant: str, feedback: str) -> None:
        if feedback not in ARMS:
            raise ValueError(f"The feedback is one of {', '.join(ARMS)}, not {feedback!r}.")
        self._splits, self._assistant, self._arm = splits, assistant, feedback
        self.start = _text({0: self._made().instructions})

    def _made(self) -> Instructed:
        models = self._splits.models
        made = make_strategy(self._assistant, model=models.writer, embedder=models.embedder)
        if not isinstance(made, Instructed):
            raise ValueError(f"{self._assistant} takes no instructions. Use awi or awe.")
        return made

    def checked(self, proposed: str, current: Version, number: int) -> str:
        if not 0 < len(proposed := proposed.strip().replace("\r\n", "\n")) <= MAX_CHARACTERS:
            raise ValueError(
                f"Give instructions of 1 to {MAX_CHARACTERS} characters, in a fenced block."
            )
        earlier = instructions_in(current.text)
        return _text(earlier | {number: proposed} if proposed != _latest(current) else earlier)

    def play(self, version: Version, stage: str) -> list[Episode]:
        (assistant := self._made()).revisions = instructions_in(version.text)
        return self._splits.play(version.name, assistant, stage)

    def _asked(self, current: Version, periods: range) -> list[list[AnsweredQuestion]]:
        played = [] if self._arm == "none" else self.play(current, "review")
        return [
            [asked for period, asked in questions_in(episode) if period in periods]
            for episode in self._splits.recordings(played)
        ]

    def brief(self, current: Version, number: int) -> Brief:
        users = self._asked(current, range(number - 1, number))
        material = [[each.feedback(self._arm) for each in user] for user in users]
        return Brief(_GUIDE, _latest(current), {}, material)

    def suggestions(self, current: Version, number: int) -> Iterator[Proposal]:
        latest = _latest(current)
        found = idle_phrases(self._asked(current, range(number)), self._arm)
        if found := [each for each in found if each[0] not in skipped_phrases(latest)]:
            line = f"Skip: {'; '.join(phrase for phrase, _ in found)}"
            diagnosis = (
                f"{sum(n for _, n in found)} memories with these phrases served no question."
            )
            yield Proposal(f"{latest}\n{line}", diagnosis, f"{line}.")

    def final_test(self, first: Version, best: Version) -> dict[str, Tested]:
        """As it evolved, and as a new user would meet it: the last instructions from the start."""
        throughout = Version(f"{best.name} throughout", _text({0: _latest(best)}))
        versions = [first, best, throughout] if best != first else [first]
        return {each.name: Tested(self.play(each, "test")) for each in versions}


def evolve_write_policy(settings: EvolveSettings) -> dict[str, Any]:
    """The track's `evolver`: a round for each period, and 8 users to review.

    Unless others are named, the users are the paper's, who live through many periods.
    """
    if "tasks" not in (options := settings.options or {}):
        settings = replace(settings, options={"difficulty": "paper", **options})
    about: dict[str, Any] = {"assistant": settings.assistant or "awi"}
    about["feedback"] = (settings.feedback or "complete").lower().replace("_", "-")
    with gym.make(settings.env_id, **settings.options or {}) as env:
        env.reset(seed=0)
        track: Any = bare(env).track
    periods = len(track.user.periods) - 1  # after the last, there is nothing left to write
    rounds = periods if settings.rounds is None else min(settings.rounds, periods)
    settings = replace(settings, rounds=rounds, review=settings.review or 8)
    return run_loop(settings, partial(WritePolicy, **about), about)
