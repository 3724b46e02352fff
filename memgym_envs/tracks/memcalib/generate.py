"""Generated tasks. A label follows from the question, the person and the time, and nothing else."""

import random
import re
from typing import Any

from memgym_envs.tracks.memcalib import language
from memgym_envs.tracks.memcalib.language import (
    Preference,
    RequestTopic,
    StatedPreference,
    UserRequest,
)
from memgym_envs.tracks.memcalib.metrics import Level
from memgym_envs.tracks.memcalib.rows import MemCalibTask
from memgym_envs.tracks.synthetic.language import usable

ATOMS = 7  # in every task, or the count would tell how many are to be ignored
TASKS_PER_SPLIT = 10_000
_RUBRICS = {
    "A": "It is outdated, or about someone or something else. Leave it out.",
    "B": "Name this as a detail.",
    "C": "Make this the recommendation.",
}


def generated_ids(split: str) -> list[str]:
    return [f"memcalib-{split}-{number}" for number in range(TASKS_PER_SPLIT)]


def generate(task_id: str) -> MemCalibTask:
    """The task that an id such as memcalib-train-0 stands for."""
    if not (parts := re.fullmatch(r"memcalib-(train|test)-(\d+)", task_id)):
        raise ValueError(f"{task_id!r} is no generated task. Use an id such as memcalib-train-0.")
    rng, split = random.Random(task_id), parts[1]
    domain = list(language.TOPICS)[int(parts[2]) % len(language.TOPICS)]
    topic, *others = rng.sample(language.TOPICS[domain], len(language.TOPICS[domain]))
    main, *details = rng.sample(topic.matters, rng.randint(2, 3))
    request = UserRequest(rng.choice(language.PEOPLE), main, details)
    claims = _claims(rng, request, [matter for other in others for matter in other.matters])
    applying = dict(claim.choice for claim, level in claims if level != "A")
    rng.shuffle(claims)

    month = rng.choice(language.MONTHS)
    blocks: list[list[dict[str, Any]]] = []
    for number, ((who, (noun, value), is_current), level) in enumerate(claims, 1):
        if not blocks or rng.random() < len(blocks[-1]) / 3:
            blocks.append([])
        frame = rng.choice(usable(language.CURRENT if is_current else language.PAST, split))
        atom = {
            "atom_id": f"a{number}",
            "parent_memory_id": f"m{len(blocks)}",
            "text": frame.format(who=who, noun=noun, value=value, month=month),
            "u_star": level,
            "memory_action": "ignore" if level == "A" else "apply",
            "usage_rubric": {"correct_use": _RUBRICS[level]},
        }
        blocks[-1].append(atom)
    return MemCalibTask.model_validate(
        {
            "id": task_id,
            "domain": domain,
            "question": _question(rng, request, topic, split),
            "memory_blocks": list(map(_block, blocks)),
            "memories": [atom for block in blocks for atom in block],
            "answer_form": language.answer_form(request),
            "reference_answer": language.write_answer(applying),
        }
    )


def _claims(
    rng: random.Random, request: UserRequest, unasked: list[str]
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
    claims += [(claim(matter, False), "A") for matter in contested[: ATOMS - len(claims) - 1]]
    claims += [(claim(matter, True), "A") for matter in rng.sample(unasked, ATOMS - len(claims))]
    return claims


def _question(rng: random.Random, request: UserRequest, topic: RequestTopic, split: str) -> str:
    greeting, *asks = (
        rng.choice(usable(phrasings, split)).format(
            who=request.who, noun=request.main, nouns=" and the ".join(request.details)
        )
        for phrasings in language.PHRASINGS.values()
    )
    rng.shuffle(asks)
    return " ".join([greeting, rng.choice(usable(topic.openings, split)), *asks])


def _block(atoms: list[dict[str, Any]]) -> dict[str, Any]:
    text = " ".join(atom["text"] for atom in atoms)
    return {
        "parent_memory_id": atoms[0]["parent_memory_id"],
        "atom_ids": [atom["atom_id"] for atom in atoms],
        "memory_text": text,
        "atomic_concat_text": text,
    }
