"""From an episode's messages to token ids and back, without tokenising a sampled token again."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import Message, with_example_turns
from memgym_envs.memory_spaces.model import Reply
from memgym_envs.models.backend import received_from
from memgym_envs.models.chat_template import ChatTemplate
from memgym_envs.training.rollouts import Completion, Rollout, Sample
from memgym_envs.training.text_env import TextStep

_MARK = uuid.uuid4().hex  # stands in no message


class Dialogue:
    """One episode. While the template's text only grows, so do the ids, sampled ones included."""

    def __init__(self, episode_id: str, tokenizer: Any, template: Mapping[str, Any] = {}) -> None:
        if not tokenizer.chat_template:
            raise ValueError("The tokenizer has no chat template. Use an instruction-tuned model.")
        self.rollout, self._tokenizer = Rollout(episode_id), tokenizer
        self._template, self._options = ChatTemplate(tokenizer), template
        self._text, self._ids = "", list[int]()
        self._opening = self._dropped_opening()

    def _render(self, turns: Sequence[Message], **changes: Any) -> str:
        return self._template.prompt(turns, (), {**self._options, **changes})

    def _dropped_opening(self) -> str:
        """The empty reasoning with which a template, like Qwen3's, opens only the newest reply.

        Were it not put back in the earlier ones, every turn would be a segment.
        """
        asked, said = {"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}
        if (newest := self._render([asked])) == self._render([asked], enable_thinking=True):
            return ""
        earlier = self._render([asked, said, asked]).partition(_MARK)[0]
        return newest.removeprefix(earlier) if newest.startswith(earlier) else ""

    def prompt(self, messages: Any) -> list[int]:
        turns = with_example_turns(messages)
        if self._opening:  # as a mark, since the template would take reasoning out
            turns = [
                turn | {"content": _MARK + turn["content"]} if turn["role"] == "assistant" else turn
                for turn in turns
            ]
        text = self._render(turns).replace(_MARK, self._opening)
        if not text.startswith(self._text):
            self._text, self._ids = "", []
        new = self._tokenizer(text[len(self._text) :], add_special_tokens=False, verbose=False)
        self._text, self._ids = text, [*self._ids, *new["input_ids"]]
        return self._ids

    def reply(self, completion: Completion) -> Reply:
        """Takes the completion of the latest prompt, and gives what the world gets of it."""
        prompt, ids = self._ids, list(completion.ids)
        self.rollout.samples.append(Sample(prompt, ids, completion.logprobs))
        self._text += self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        self._ids = prompt + ids
        message = received_from("", self._template.message(prompt, ids, ()))
        return Reply(message, len(prompt), len(ids), not self._template.ends_turn(ids))

    def hear(self, shown: TextStep) -> None:
        """Rewards go to the latest action."""
        rollout = self.rollout
        rollout.end_reason = shown.end_reason
        if rollout.samples:
            last = rollout.samples[-1]
            rollout.samples[-1] = last._replace(reward=last.reward + shown.reward)
            rollout.task_reward += shown.info.get("task_reward", 0.0)
            rollout.infos.append((len(rollout.samples) - 1, shown.info))
        else:
            rollout.first_step = shown.info.get("step", 0) + 1
