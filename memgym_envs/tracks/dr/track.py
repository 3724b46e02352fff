"""The DR world."""

from memgym_envs.tracks.dr.generate import DrGenerator
from memgym_envs.tracks.synthetic.track import RULES, SyntheticTrack


class DrTrack(SyntheticTrack):
    """`MemGym/DR-v0`: answer a question by following a chain of facts through searches.

    The task is the question. `search NAME` starts a hop, `open` shows its next page, which is never
    shown again, `think TEXT` changes nothing, and `answer VALUE` ends the episode.

    Rewards: 1 for the right answer, and otherwise 0.

    Endings: `solved`, `wrong_answer` (also for a search for a wrong name), `stalled` after 13
    commands in a row without progress, and `model_error` if a judge fails, which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file of tasks, in place of generated ones.
        task_count: How many generated tasks a split lists.
        judge: A model that hears the answers which exact grading refused.
        difficulty: "easy", "medium" (the default) or "hard": a preset for the arguments below.
        length: The tokens that a task shows, from 5000 to "1M".
        hops: The facts that a question needs, 2 to 8.
        chains: The most chains among which they are shared.
        distractors, corrections: The rates of near misses, and of facts that replace older ones.
        span, max_span: One fact of each question lies at least `span` steps back, and none lies
            further than `max_span`.
    """

    generator_class = DrGenerator
    summary_fields = ("People", "Places", "Organisations", "Figures", "Corrections")
    instructions = (
        "Research a question, one fact for each search. `search NAME` for the name in it, `open` "
        "each page, then search for the name that you learnt, and so on. Take parts in order. "
        f"A wrong search ends the task. Finish with one bare value: `answer VALUE`. {RULES}"
    )
