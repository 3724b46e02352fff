"""A scripted stand-in for vLLM's endpoint of tokens, and other models' chat templates."""

import copy
import zlib
from importlib.metadata import distribution


def with_template(tokenizer, name):
    """From TRL's copies of them."""
    changed, file = copy.copy(tokenizer), f"trl/chat_templates/{name}.jinja"
    changed.chat_template = distribution("trl").locate_file(file).read_text()
    return changed


def logprob(context):
    """A figure that no other context gives, and that 32 bits hold exactly."""
    return -(1 + zlib.crc32(repr(list(context)).encode()) % 2**20) / 2**20


class Engine:
    """An `answer` for `MockServer`, to /inference/v1/generate. `choose` gets a prompt's text."""

    def __init__(self, tokenizer, choose):
        self.tokenizer, self.choose, self.prompts = tokenizer, choose, []
        self.sampled = []  # each token, after its context

    def __call__(self, body):
        if "token_ids" not in body:  # the end of a session
            return 200, {}
        prompt = body["token_ids"]
        self.prompts.append(text := self.tokenizer.decode(prompt))
        ids = self.tokenizer.encode(self.choose(text) + self.tokenizer.eos_token)
        contexts = [prompt + ids[: at + 1] for at in range(len(ids))]
        self.sampled += contexts
        content = [{"token": f"token_id:{c[-1]}", "logprob": logprob(c)} for c in contexts]
        choice = {"index": 0, "token_ids": ids, "finish_reason": "stop"}
        return 200, {"request_id": "r", "choices": [choice | {"logprobs": {"content": content}}]}


def trained_contexts(ids, mask, logprobs):
    """As in `Engine.sampled`. Each must have kept the log-probability that it was sampled with."""
    found = [ids[: at + 1] for at, is_trained in enumerate(mask) if is_trained]
    assert [logprobs[len(each) - 1] for each in found] == list(map(logprob, found))
    return found
