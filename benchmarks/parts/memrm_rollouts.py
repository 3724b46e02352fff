"""Rows labelled by SmolLM2-360M's own rollouts.

It cannot play the built-in tracks, where it fails with any memory and so shows no harm. This track
is small enough: a few messages arrive, and then a question about one of them.
"""

import random
import re

import memgym_envs
from memgym_envs import Fact, Outcome, Track, models
from memgym_envs.harness.labelling.recipes import EVERY_METHOD, LabellingRecipe
from memgym_envs.harness.labelling.run import label_tracks
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.strategies.extraction import plain
from memgym_envs.rm.rows import unpacked
from memgym_envs.utils.journal import Journal

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROWS = 120
_PLACES = ("North Depot", "Mill Lane", "Harbour Office", "East Gate", "Old Library", "Canal Yard")
_MATTERS = ("door code", "parcel count", "room number", "phone extension")


class Messages(Track):
    instructions = "Read the messages, then answer."
    task_ids = tuple(f"messages-{number}" for number in range(10_000))

    def start(self, task_id, seed):
        rng = random.Random(task_id)
        places, matter = rng.sample(_PLACES, 4), rng.choice(_MATTERS)
        numbers = rng.sample(range(100, 1000), 4)
        facts = [f"The {matter} at {p} is {n}." for p, n in zip(places, numbers, strict=True)]
        self._fact, self._answer = facts[0], str(numbers[0])
        rng.shuffle(facts)
        self._question = f"What is the {matter} at {places[0]}?"
        self._left = [" ".join(facts[:2]), " ".join(facts[2:]), f"Question: {self._question}"]
        return f"You will be asked: {self._question}"

    def act(self, command):
        if self._left:
            return Outcome(self._left.pop(0))
        is_right = re.findall(r"\d+", command)[:1] == [self._answer]
        return Outcome("Done.", float(is_right), "solved" if is_right else "wrong_answer")

    def facts(self):
        return () if self._left else [Fact("asked", (self._fact,), self._question)]


class Answerer:
    """Turns the pages itself. The model, decoding greedily, answers from what is in sight."""

    name = "SmolLM2-360M-Instruct"
    model = None

    def __init__(self, track):
        pass

    def __call__(self, obs):
        shown = [plain(text_of(each)) for each in obs["messages"][2:] if each["role"] == "user"]
        if not shown or not shown[-1].startswith("Question"):
            return "next"
        prompt = "\n".join([*shown, "Answer with the number alone."])
        return self.model.chat([{"role": "user", "content": prompt}]).message["content"] or "?"


def labelled(folder, progress):
    memgym_envs.register("Bench/Messages-v0", Messages, reasoner=Answerer, budget=2000)
    Answerer.model = models.load(
        f"hf:{MODEL}", temperature=0, max_tokens=16, cache=folder / ".cache"
    )
    recipe = LabellingRecipe(
        "Bench/Messages-v0", "outcome", methods=EVERY_METHOD, strategies=("full",)
    )
    journal = Journal(folder / ".journal.jsonl")
    [records] = label_tracks([recipe], ROWS, journal, workers=1, progress=progress).values()
    return [row for record in records for row in unpacked(record, str(folder))]
