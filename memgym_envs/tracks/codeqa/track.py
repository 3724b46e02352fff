"""The CodeQA world."""

from memgym_envs.tracks.codeqa.generate import CodeQaGenerator
from memgym_envs.tracks.synthetic.track import PLAIN_RULES, RULES, SyntheticTrack


class CodeQaTrack(SyntheticTrack):
    """`MemGym/CodeQA-v0`: read a repository and a debugging effort on it, then answer questions.

    The task gives the forms of the questions, and the files that they are about. `open` shows the
    next page, which is never shown again, and `think TEXT` changes nothing. The questions come one
    by one after the last page, and each takes `answer VALUE`.

    Rewards: each right answer pays an equal share of 1.

    Endings: `solved` if all are right, `wrong_answer`, `stalled` after 13 commands in a
    row without progress, and `model_error` if a judge fails, which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file of tasks, in place of generated ones.
        task_count: How many generated tasks a split lists.
        judge: A model that hears the answers which exact grading refused.
        difficulty: "starter", "easy", "medium", "standard" (the default) or "hard": a preset for
            the arguments below.
        length: The tokens that a task shows, from 400 to "1M".
        hops: The facts that a question needs, 1 to 8.
        chains: The most chains among which they are shared.
        distractors, corrections: The rates of near misses, and of facts that replace older ones.
        span, max_span: One fact of each question lies at least `span` steps back, and none lies
            further than `max_span`.
        questions: How many a task asks, 1 to 16.
        candidates: The most chains of the announced forms, among which the questions fall. With 0
            nothing is announced.
        plain: Short pages in plain words, for a small model.
        repo: A folder or an installed distribution, or a list. The default is networkx and toolz.
    """

    generator_class = CodeQaGenerator
    summary_fields = ("Tickets", "Patches and decisions", "Runs and hosts", "Signatures")
    instructions = (
        "`open` each page of a repository and of its reports, logs, reviews and decisions. Then "
        "come questions, one by one, on those records and function signatures. Answer with one "
        f"bare value: `answer VALUE`. {RULES}"
    )
    plain_instructions = f"Read short pages of code and notes, then answer questions. {PLAIN_RULES}"
