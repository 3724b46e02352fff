"""The strategies. Each manages memory through the policy's own operations."""

from memgym_envs.memory_spaces.strategies.amem import AMem
from memgym_envs.memory_spaces.strategies.assistants import Awe, Awi, ChatRag
from memgym_envs.memory_spaces.strategies.base import Passive
from memgym_envs.memory_spaces.strategies.focus import Focus
from memgym_envs.memory_spaces.strategies.graph import Graph
from memgym_envs.memory_spaces.strategies.libraries.langchain import LangChainSummary
from memgym_envs.memory_spaces.strategies.libraries.mem0 import Mem0Library
from memgym_envs.memory_spaces.strategies.mem0 import Mem0
from memgym_envs.memory_spaces.strategies.notes import Notes
from memgym_envs.memory_spaces.strategies.parser import (
    ASSISTANTS,
    LIBRARIES,
    STRATEGIES,
    make_strategy,
)
from memgym_envs.memory_spaces.strategies.pipeline import Pipeline
from memgym_envs.memory_spaces.strategies.retrieval import MemoryBank, Rag, Retrieval
from memgym_envs.memory_spaces.strategies.summaries import Adaptive, Structured, Summary
from memgym_envs.memory_spaces.strategies.trimming import Mask, Window

__all__ = [
    "ASSISTANTS",
    "LIBRARIES",
    "STRATEGIES",
    "AMem",
    "Adaptive",
    "Awe",
    "Awi",
    "ChatRag",
    "Focus",
    "Graph",
    "LangChainSummary",
    "Mask",
    "Mem0",
    "Mem0Library",
    "MemoryBank",
    "Notes",
    "Passive",
    "Pipeline",
    "Rag",
    "Retrieval",
    "Structured",
    "Summary",
    "Window",
    "make_strategy",
]
