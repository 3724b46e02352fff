"""One of our models as LangChain's. Importing this needs the extra `langchain`."""

from typing import Any, Self

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult

from memgym_envs.memory_spaces.model import ContextOverflow
from memgym_envs.memory_spaces.strategies.libraries.calls import controlled


class _Overflow(ContextOverflowError, ContextOverflow):
    """Known to both sides."""


class LangChainModel(BaseChatModel):
    """A MemGym model as a LangChain chat model, made with `LangChainModel(model=model)`.

    Use it in a strategy of your own, so that LangChain's requests are counted, cached and capped
    with the rest of the run. It writes text only, and calls no tools.
    """

    model: Any
    requests: int = 0

    @property
    def _llm_type(self) -> str:
        return "memgym"

    def with_retry(self, **_options: Any) -> Self:
        return self  # our client has tried again already, and a spending cap must not wait

    def _generate(self, messages: list[BaseMessage], *_: Any, **_options: Any) -> ChatResult:
        self.requests += 1
        try:
            reply = controlled(self.model, convert_to_openai_messages(messages))
        except ContextOverflow as error:
            raise _Overflow(str(error)) from None
        # A line that was cut off may end in half an identifier.
        text = reply.text.rpartition("\n")[0] if reply.cut_off else reply.text
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])
