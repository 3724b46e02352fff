"""Accepting a task only if its facts, and nothing less, lead to its answers."""

from collections.abc import Iterator

from memgym_envs.tracks.synthetic.grading import find_words, is_right, words_of
from memgym_envs.tracks.synthetic.instances import HopQuestion, PageStep, QaTask
from memgym_envs.tracks.synthetic.language import QaLanguage
from memgym_envs.tracks.synthetic.solving import combine, read_question, shortcuts, solve

LENGTH_TOLERANCE = 0.05
_PLAIN_TOLERANCE = 0.15  # in a task of a few short pages, one sentence is a large share


def faults(instance: QaTask, language: QaLanguage, length: int | None = None) -> list[str]:
    """Why the task must be rejected. A sound one has no faults."""
    text, steps = instance.text, instance.steps()
    found = [
        fault
        for question in instance.questions
        for fault in _question_faults(instance, question, language, text, steps)
    ]
    tolerance = _PLAIN_TOLERANCE if instance.plain else LENGTH_TOLERANCE
    if length and abs(instance.tokens() / length - 1) > tolerance:
        found.append("wrong_length")
    return list(dict.fromkeys(found))


def without_facts(text: str, question: HopQuestion) -> str:
    for fact in question.facts:
        text = text.replace(fact.text, "")
    return text


def window_before(step: int, steps: list[PageStep], size: int) -> str:
    pages = [each.page for each in steps[: step - 1] if each.page]
    return "\n".join(pages[max(0, len(pages) - size) :])


def _question_faults(
    instance: QaTask, question: HopQuestion, language: QaLanguage, text: str, steps: list[PageStep]
) -> Iterator[str]:
    def solved_from(source: str) -> bool:
        return is_right(solve(language, question.text, source), question)

    facts = question.facts
    if not solved_from("\n".join(fact.text for fact in facts)):
        yield "unsolved_from_facts"
    if not solved_from(text):
        yield "unsolved_from_all_pages"
    told = f"{instance.brief}\n{question.text}"
    if find_words(words_of(question.answer), words_of(told)) >= 0 or solved_from(told):
        yield "solved_from_question"
    if solved_from(without_facts(text, question)):
        yield "solved_from_distractors"
    # The window also slides along with an agent that uses each fact while it is still in sight.
    needs = sorted({len(steps), *(fact.needed_at for fact in facts)})
    windows = [window_before(need, steps, instance.window) for need in needs]
    if solved_from(windows[-1]) or solved_from("\n".join(windows)):
        yield "solved_from_last_window"
    for fact in facts:
        others = "\n".join(other.text for other in facts if other is not fact)
        if solved_from(others) or solved_from(text.replace(fact.text, "")):
            yield "solved_without_a_fact"
    chains = read_question(language, question.text)
    picks = [shortcuts(language, chain.relations[-1], text) for chain in chains]
    frequent, recent = (combine([pick[way] for pick in picks]) for way in (0, 1))
    if is_right(frequent, question):
        yield "solved_by_most_frequent"
    if is_right(recent, question):
        yield "solved_by_most_recent"
