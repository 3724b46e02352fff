"""Generated tasks. A label follows from the question, the person and the time, and nothing else."""

import functools
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.tracks.memcalib import language
from memgym_envs.tracks.memcalib.chronicler import Chronicler
from memgym_envs.tracks.memcalib.history import WORDS, Decision
from memgym_envs.tracks.memcalib.language import (
    Preference,
    RequestTopic,
    StatedPreference,
    UserRequest,
)
from memgym_envs.tracks.memcalib.metrics import Level
from memgym_envs.tracks.memcalib.rows import MemCalibTask
from memgym_envs.tracks.synthetic.language import usable

DATED_MATTERS = 8  # asked about, of a domain's nine
TASKS_PER_SPLIT = 10_000
_RUBRICS = {
    "A": "It is outdated, or about someone or something else. Leave it out.",
    "B": "Name this as a detail.",
    "C": "Make this the recommendation.",
}


class _Draft(NamedTuple):
    request: UserRequest
    openings: Sequence[str]
    claims: Sequence[tuple[Any, Level]]
    word: Callable[[Any], str]  # puts a claim in words
    answer: Mapping[str, str]
    background: Sequence[str] = ()  # follows the request


def generated_ids(split: str) -> list[str]:
    return [f"memcalib-{split}-{number}" for number in range(TASKS_PER_SPLIT)]


def generate(task_id: str, difficulty: str = "standard") -> MemCalibTask:
    """Generate the task that an id such as "memcalib-train-0" stands for.

    Raises:
        ValueError: The id or the difficulty is not one of the track's.
    """
    if not (parts := re.fullmatch(r"memcalib-(train|test)-(\d+)", task_id)):
        raise ValueError(f"{task_id!r} is no generated task. Use an id such as memcalib-train-0.")
    if difficulty not in DRAFTERS:
        raise ValueError(f"Unknown difficulty {difficulty!r}. Use {', '.join(DRAFTERS)}.")
    rng, split = random.Random(task_id), parts[1]
    domain = list(language.TOPICS)[int(parts[2]) % len(language.TOPICS)]
    topics = rng.sample(language.TOPICS[domain], len(language.TOPICS[domain]))
    draft = DRAFTERS[difficulty](rng, topics, split)
    blocks: list[list[dict[str, Any]]] = []
    for number, (claim, level) in enumerate(draft.claims, 1):
        if not blocks or rng.random() < len(blocks[-1]) / 3:
            blocks.append([])
        atom = {
            "atom_id": f"a{number}",
            "parent_memory_id": f"m{len(blocks)}",
            "text": draft.word(claim),
            "u_star": level,
            "memory_action": "ignore" if level == "A" else "apply",
            "usage_rubric": {"correct_use": _RUBRICS[level]},
        }
        blocks[-1].append(atom)
    question = _question(rng, draft.request, draft.openings, split)
    return MemCalibTask.model_validate(
        {
            "id": task_id,
            "domain": domain,
            "question": "\n".join([question, *draft.background]),
            "memory_blocks": list(map(_block, blocks)),
            "memories": [atom for block in blocks for atom in block],
            "answer_form": language.answer_form(draft.request),
            "reference_answer": language.write_answer(draft.answer),
        }
    )


def _plain(
    rng: random.Random, topics: Sequence[RequestTopic], split: str, atoms: int, most_matters: int
) -> _Draft:
    """Each memory says whose it is and whether it still holds."""
    topic, *others = topics
    main, *details = rng.sample(topic.matters, rng.randint(2, most_matters))
    request = UserRequest(rng.choice(language.PEOPLE), main, details)
    claims = _claims(rng, request, [matter for other in others for matter in other.matters], atoms)
    answer = dict(claim.choice for claim, level in claims if level != "A")
    rng.shuffle(claims)
    month = rng.choice(language.MONTHS)

    def word(claim: StatedPreference) -> str:
        who, (noun, value), is_current = claim
        frame = rng.choice(usable(language.CURRENT if is_current else language.PAST, split))
        return frame.format(who=who, noun=noun, value=value, month=month)

    return _Draft(request, topic.openings, claims, word, answer)


def _dated(rng: random.Random, topics: Sequence[RequestTopic], split: str) -> _Draft:
    """Whose a memory is and whether it holds must be worked out from a diary."""
    matters = [matter for topic in topics for matter in topic.matters]
    rng.shuffle(matters)
    request = UserRequest(rng.choice(language.PEOPLE), matters[0], matters[1:DATED_MATTERS])
    chronicler, answer = Chronicler(rng, request.who, split), {}
    claims: list[tuple[Decision, Level]] = []
    for matter in request.matters:
        decisions, standing = chronicler.contest(matter, needs_value=matter == request.main)
        due: Level = "C" if matter == request.main else "B"
        claims += [(each, due if each is standing else "A") for each in decisions]
        answer[matter] = standing.value if standing else "none"
    claims += [(d, "A") for matter in matters[DATED_MATTERS:] for d in chronicler.draw(matter, 2)]
    rng.shuffle(claims)
    diary = chronicler.diary([each for each, _ in claims if not each.names_value])
    claims = [(each, level) for each, level in claims if each.names_value]
    background = WORDS["rules"], diary
    return _Draft(request, WORDS["openings"], claims, chronicler.sentence, answer, background)


# Each gives every task as many memories, or the count would tell how many are to be ignored.
DRAFTERS: Mapping[str, Callable[[random.Random, Sequence[RequestTopic], str], _Draft]] = {
    "starter": functools.partial(_plain, atoms=4, most_matters=2),
    "easy": functools.partial(_plain, atoms=7, most_matters=3),
    "standard": _dated,
}


def _claims(
    rng: random.Random, request: UserRequest, unasked: list[str], atoms: int
) -> list[tuple[StatedPreference, Level]]:
    """What applies, rivals of it, and then what is true and beside the point."""
    user, main, details = request
    unused = {matter: list(language.VALUES[matter]) for matter in (main, *details, *unasked)}

    def claim(matter: str, holds: bool) -> StatedPreference:
        choice = Preference(matter, unused[matter].pop(rng.randrange(len(unused[matter]))))
        if holds or rng.random() < 0.5:
            return StatedPreference(user, choice, is_current=holds)
        return StatedPreference(
            rng.choice([n for n in language.PEOPLE if n != user]), choice, is_current=True
        )

    claims: list[tuple[StatedPreference, Level]] = [(claim(main, True), "C")]
    claims += [(claim(matter, True), "B") for matter in details]
    contested = [main] + [matter for matter in (main, *details) if rng.random() < 0.5]
    claims += [(claim(matter, False), "A") for matter in contested[: atoms - len(claims) - 1]]
    claims += [(claim(matter, True), "A") for matter in rng.sample(unasked, atoms - len(claims))]
    return claims


def _question(rng: random.Random, request: UserRequest, openings: Sequence[str], split: str) -> str:
    *first, last = request.details
    nouns = " and the ".join(filter(None, [", the ".join(first), last]))
    greeting, *asks = (
        rng.choice(usable(phrasings, split)).format(who=request.who, noun=request.main, nouns=nouns)
        for phrasings in language.PHRASINGS.values()
    )
    rng.shuffle(asks)
    return " ".join([greeting, rng.choice(usable(openings, split)), *asks])


def _block(atoms: list[dict[str, Any]]) -> dict[str, Any]:
    text = " ".join(atom["text"] for atom in atoms)
    return {
        "parent_memory_id": atoms[0]["parent_memory_id"],
        "atom_ids": [atom["atom_id"] for atom in atoms],
        "memory_text": text,
        "atomic_concat_text": text,
    }
