"""Answers in the forms that the benchmarks' own graders read."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from memgym_envs.tracks.longchat.conversations import LongConversation
from memgym_envs.tracks.longchat.files import LOCOMO_CATEGORIES
from memgym_envs.tracks.longchat.grading import NOT_MENTIONED, abstains
from memgym_envs.utils.json_files import FormatError, StrPath, read_records
from memgym_envs.utils.validation import complaint


class _Entry(BaseModel):
    benchmark: Literal["LongMemEval", "LoCoMo", "QMSum"]
    answers: list[dict[str, Any]]


def entry_for(conversation: LongConversation, replies: Mapping[int, str]) -> dict[str, Any]:
    """What `preds.json` has for one task. `replies` are by the questions' places in the file."""
    turns = [turn.id for sitting in conversation.sittings for turn in sitting.turns]
    answers: list[dict[str, Any]] = []
    for number, reply in replies.items():
        question = conversation.questions[number]
        if conversation.benchmark == "LongMemEval":
            answers.append({"question_id": conversation.id, "hypothesis": reply})
        elif conversation.benchmark == "QMSum":
            answers.append({"query": question.text, "answer": question.reference, "summary": reply})
        else:
            # Its grader knows two ways to abstain, and wants an `answer` in every category.
            is_understood = "not mentioned" in reply.lower() or question.form != "absent"
            answers.append(
                {
                    "question": question.text,
                    "answer": question.reference,
                    "evidence": [turns[each] for each in question.evidence],
                    "category": LOCOMO_CATEGORIES.index(question.category) + 1,
                    "prediction": reply if is_understood or not abstains(reply) else NOT_MENTIONED,
                }
            )
    return {"benchmark": conversation.benchmark, "answers": answers}


def for_grader(preds: StrPath, references: bool = False) -> str:
    """The text of the grader's file. With `references`, QMSum's own summaries in the same order."""
    records = [record for _, record in read_records(preds)]
    advice = "Give a preds.json that `memgym bench` wrote for LongChat with tasks=FILE."
    if len(records) != 1 or not isinstance(records[0], dict) or not records[0]:
        raise FormatError(f"{preds} has no answers by task. {advice}")
    try:
        entries = {name: _Entry.model_validate(each) for name, each in records[0].items()}
    except ValidationError as error:
        raise FormatError(f"{preds}: {complaint(error)}. {advice}") from None
    benchmark, *others = sorted({each.benchmark for each in entries.values()})
    if others:
        raise FormatError(f"{preds} mixes {benchmark} and {others[0]}. Run each by itself.")
    if references and benchmark != "QMSum":
        raise ValueError(f"--references is for QMSum. The grader of {benchmark} needs none.")
    if benchmark == "LoCoMo":
        samples = [{"sample_id": name, "qa": each.answers} for name, each in entries.items()]
        return json.dumps(samples, indent=1) + "\n"
    answers = [answer for each in entries.values() for answer in each.answers]
    if benchmark == "LongMemEval":
        return "".join(json.dumps(each) + "\n" for each in answers)
    key = "answer" if references else "summary"
    return "".join(" ".join(str(each.get(key, "")).split()) + "\n" for each in answers)
