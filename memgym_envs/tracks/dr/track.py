"""The DR world."""

from memgym_envs.tracks.dr.generate import DrGenerator
from memgym_envs.tracks.synthetic.track import PLAIN_RULES, RULES, SyntheticTrack


class DrTrack(SyntheticTrack):
    """`MemGym/DR-v0`: follow a chain of facts through searches, then answer on what was read.

    The task gives the first question, and the forms of those that follow it. `search NAME` starts
    a hop, `open` shows its next page, which is never shown again, `think TEXT` changes nothing, and
    each question takes `answer VALUE`.

    Rewards: each right answer pays an equal share of 1.

    Endings: `solved` if all are right, `wrong_answer` (at once, for a search for a wrong name),
    `stalled` after 13 commands in a row without progress, and `model_error` if a judge fails,
    which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file of tasks, in place of generated ones.
        task_count: How many generated tasks a split lists.
        judge: A model that hears the answers which exact grading refused.
        difficulty: "starter", "easy", "medium", "standard" (the default) or "hard": a preset for
            the arguments below.
        length: The tokens that a task shows, from 400 to "1M".
        hops: The facts that the first question needs, 1 to 8. A later one needs two.
        chains: The most chains among which they are shared.
        distractors, corrections: The rates of near misses, and of facts that replace older ones.
        span, max_span: One fact of each question lies at least `span` steps back, and none lies
            further than `max_span`.
        questions: How many a task asks, 1 to 16.
        candidates: The most chains of the announced forms, among which the later questions fall.
        plain: Short pages in plain words, for a small model.
    """

    generator_class = DrGenerator
    summary_fields = ("People", "Places", "Organisations", "Figures", "Corrections")
    instructions = (
        "Research a question, one fact for each search. `search NAME` for the name in it, `open` "
        "each page, then search for the name that you learnt, and so on. If it has several parts, "
        "take them in order. A wrong search ends the task. Finish with one bare value: "
        f"`answer VALUE`. {RULES}"
    )
    plain_instructions = (
        "Answer a question from short pages. Send `search NAME` with the name in the question. "
        f"{PLAIN_RULES}"
    )
