"""The DR world."""

from memgym_envs.tracks.dr.generate import DrGenerator
from memgym_envs.tracks.synthetic.track import RULES, SyntheticTrack


class DrTrack(SyntheticTrack):
    generator_class = DrGenerator
    summary_fields = ("People", "Places", "Organisations", "Figures", "Corrections")
    instructions = (
        "Research a question, one fact for each search. `search NAME` for the name in it, `open` "
        "each page, then search for the name that you learnt, and so on. Take parts in order. "
        f"A wrong search ends the task. Finish with one bare value: `answer VALUE`. {RULES}"
    )
