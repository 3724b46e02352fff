"""Reading once the tokens with which several sequences begin."""

import inspect
import os
from collections.abc import Sequence
from typing import Any

from memgym_envs.utils.imports import require

LEAST_PREFIX = 16  # a shorter one does not repay a pass of its own


def empty_cache(model: Any) -> dict[str, Any]:
    """As a keyword of the model's. Nothing if its state cannot be copied across a batch, as
    that of a recurrent model or a sliding window cannot."""
    transformers = require("transformers", "rm")
    parameters = inspect.signature(model.get_decoder().forward).parameters
    name = "cache" if "cache" in parameters else "past_key_values"
    if name not in parameters:
        return {}
    cache = transformers.DynamicCache(config=model.config)
    is_plain = all(type(layer) is transformers.cache_utils.DynamicLayer for layer in cache.layers)
    return {name: cache} if is_plain else {}


def read_shared(model: Any, rows: Sequence[Sequence[int]]) -> tuple[int, dict[str, Any]]:
    """How many tokens all rows begin with, and the keyword that gives each row their states.

    It leaves every row a token to go on from. Gradients flow back through the states.
    """
    prefix = os.path.commonprefix([tuple(row[:-1]) for row in rows])
    if len(rows) < 2 or len(prefix) < LEAST_PREFIX or not (cached := empty_cache(model)):
        return 0, {}
    ids = require("torch", "rm").tensor([prefix], device=model.device)
    model.get_decoder()(ids, use_cache=True, **cached)
    for cache in cached.values():
        cache.batch_repeat_interleave(len(rows))
    return len(prefix), cached
