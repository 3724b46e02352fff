"""Messages, memory operations, the budgeted context, and their Gymnasium spaces."""

from memgym_envs.memory_spaces.events import Event
from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.message_memory import MessageMemory
from memgym_envs.memory_spaces.messages import with_example_turns
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.memory_spaces.protocols import Reasoner, Strategy, View
from memgym_envs.memory_spaces.spaces import AnyText, Messages, Operations
from memgym_envs.memory_spaces.strategies import Mask, Notes, Window, make_strategy
from memgym_envs.memory_spaces.strategies.paper_api import BaseMemoryManager, FilteredContext
from memgym_envs.memory_spaces.tokens import estimate_tokens

__all__ = [
    "AnyText",
    "BaseMemoryManager",
    "Event",
    "Fact",
    "FilteredContext",
    "Mask",
    "MessageMemory",
    "Messages",
    "Model",
    "Notes",
    "Operations",
    "Reasoner",
    "Strategy",
    "View",
    "Window",
    "estimate_tokens",
    "function_tool",
    "make_strategy",
    "with_example_turns",
]
