"""The token estimator's error against real tokenizers, on real agent logs."""

import json
import random
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from parts.report import arguments, finish, log_folder

from memgym_envs.harness.logs.reader import log_files, read_log
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.tokens import WEIGHTS, classify, estimate_tokens, token_counter
from memgym_envs.tracks.swe.tasks import load_tasks

FITTED_TO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZERS = (FITTED_TO, "openai-community/gpt2")


def fitting_texts():
    """Code, prose, JSON and test output. None of it is from the logs that measure the error."""
    rng = random.Random(0)
    library = Path(sysconfig.get_path("stdlib"))
    code = [path.read_text(errors="replace") for path in sorted(library.glob("*.py"))]
    numbered = [
        "\n".join(f"{n}:{line}" for n, line in enumerate(text.split("\n"))) for text in code
    ]
    prose = [" ".join(text.split()) for text in topics.values()]
    tasks = list(load_tasks().values())
    data = [json.dumps([bug.model_dump() for bug in task.bugs]) for task in tasks]
    for texts in (code, numbered, prose, prose, data, [task.problem_statement for task in tasks]):
        for text in rng.choices([text for text in texts if len(text) > 100], k=1000):
            start = rng.randrange(len(text) - 100)
            yield text[start : start + rng.randrange(40, 1500)]


def fit():
    from scipy.optimize import nnls

    texts, count = list(fitting_texts()), token_counter(FITTED_TO)
    counts = np.array([[classify(text).count(pattern) for pattern in WEIGHTS] for text in texts])
    tokens = np.array([count(text) for text in texts])
    scale = np.sqrt(tokens)
    for pattern, weight in zip(WEIGHTS, nnls(counts / scale[:, None], scale)[0], strict=True):
        print(f"    {pattern}: {weight:.3f},")


def measure(as_json):
    episodes = [episode for file in log_files(log_folder()) for episode in read_log(file)]
    figures = {}
    for name in TOKENIZERS:
        count = token_counter(name)
        for source in sorted({episode.format for episode in episodes}):
            chosen = [episode for episode in episodes if episode.format == source]
            texts = [[text_of(message) for message in episode.messages] for episode in chosen]
            distinct = sorted({text for episode in texts for text in episode if text})
            real = {"": 0} | {text: count(text) for text in distinct}
            by_message = [abs(estimate_tokens(text) / real[text] - 1) for text in distinct]
            by_episode = [sum(map(estimate_tokens, e)) / sum(map(real.get, e)) - 1 for e in texts]
            figures[f"{name} on {source}"] = {
                "message_error": round(float(np.mean(by_message)), 3),
                "episode_bias": round(float(np.mean(by_episode)), 3),
                "worst_episode": round(max(by_episode, key=abs), 3),
            }
    finish(figures, {}, as_json)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--fit", action="store_true", help="print new weights for the estimator")
    options = parser.parse_args()
    fit() if options.fit else measure(options.json)
