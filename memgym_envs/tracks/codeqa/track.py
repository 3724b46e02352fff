"""The CodeQA world."""

from memgym_envs.tracks.codeqa.generate import CodeQaGenerator
from memgym_envs.tracks.synthetic.track import RULES, SyntheticTrack


class CodeQaTrack(SyntheticTrack):
    generator_class = CodeQaGenerator
    summary_fields = ("Tickets", "Patches and decisions", "Runs and hosts", "Signatures")
    instructions = (
        "`open` each page of a repository and of its reports, logs, reviews and decisions. Then "
        "come questions, one by one, on those records and function signatures. Answer with one "
        f"bare value: `answer VALUE`. {RULES}"
    )
