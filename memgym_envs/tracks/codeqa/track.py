"""The CodeQA world."""

from memgym_envs.tracks.codeqa.generate import CodeQaGenerator
from memgym_envs.tracks.synthetic.track import RULES, SyntheticTrack


class CodeQaTrack(SyntheticTrack):
    generator_class = CodeQaGenerator
    summary_fields = ("Tickets", "Patches and decisions", "Runs and hosts", "Signatures")
    instructions = (
        "`open` each page of a repository and of its reports, logs, reviews and decisions. Then "
        "come questions, one at a time, on those records and on function signatures. Reply to each "
        f"with `answer TEXT`. {RULES}"
    )
