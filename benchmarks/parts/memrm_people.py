"""On people's labels: SummEdits' test split and REALSumm, beside the untrained base model."""

import functools
from pathlib import Path

import numpy as np
import transformers

from memgym_envs.harness.labelling.corpus import read_gzip_lines
from memgym_envs.rm.encoder.joining import read_event
from memgym_envs.rm.encoder.model import fetch_base
from memgym_envs.rm.encoder.questions import is_held
from memgym_envs.rm.evaluation.metrics import auroc
from memgym_envs.rm.own_words import claims_in
from memgym_envs.rm.training_set import sample


def as_pair(document, summary):
    return tuple([{"role": "user", "content": text}] for text in (document, summary))


class Untrained:
    """The base model as its makers published it."""

    def __init__(self, settings):
        self._judge = transformers.pipeline("text-classification", fetch_base(settings.base))
        self._options = {"top_k": None, "truncation": True, "max_length": settings.max_tokens}
        self._entailment = functools.cache(self._entailment)

    def _entailment(self, pair):
        texts = {"text": pair.premise or ".", "text_pair": pair.hypothesis}
        scores = self._judge(texts, **self._options)
        return next(each["score"] for each in scores if each["label"].lower() == "entailment")

    def read(self, pairs):
        return np.array(list(map(self._entailment, pairs)))


def measure(scorer, lite, corpus, summaries, facts, progress):
    """Each model gets the same short pairs. A summary is as good as its worst claim."""
    folder, settings = Path(corpus, "corpus/summaries"), scorer.settings
    models = {"memrm": scorer.encoder, "base": Untrained(settings)}
    edits = [e for e in read_gzip_lines(folder / "summedits.jsonl.gz") if e["split"] == "test"]
    edits, worst = sample(edits, summaries), {name: [] for name in models}
    pairs = [as_pair(each["document"], each["summary"]) for each in edits]
    for done, pair in enumerate(pairs, 1):
        reading = read_event(pair, scorer.weights)
        for name, model in models.items():
            worst[name].append(min(model.read(reading.questions[: len(reading.claims)]), default=9))
        progress("SummEdits", done, len(pairs))
    wrong = np.array([not each["consistent"] for each in edits], float)
    found = {name: auroc(wrong, -np.array(margins)) for name, margins in worst.items()}
    found["memrm's P(SAFE)"] = auroc(wrong, -scorer.score(pairs))
    found["lite's P(SAFE)"] = auroc(wrong, -lite.score(pairs))

    judged = [
        (each["summary"], fact)
        for each in read_gzip_lines(folder / "realsumm.jsonl.gz")
        for fact in each["facts"]
        if fact["present"] is not None
    ]
    judged = sample(judged, facts)
    asked = [is_held(fact["text"], claims_in(summary)) for summary, fact in judged]
    present = np.array([fact["present"] for _, fact in judged], float)
    held = {name: auroc(present, model.read(asked)) for name, model in models.items()}
    return {"SummEdits": found | {"count": len(edits)}, "REALSumm": held | {"count": len(asked)}}
