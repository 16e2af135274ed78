"""How many compute threads a config's networks can keep busy."""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tf_hrl import agents
from tf_hrl.config.statements import Config, Reference

_WORK_PER_THREAD = 128 * 256 * 128  # multiplications in one product; less is quicker on one thread


def useful_threads(config: Config, cores: int) -> int:
    """From the largest matrix product of any agent's update.

    The config is not yet checked, because importing a user's module may start TensorFlow.
    """
    return max(min(max(_products(config), default=0) // _WORK_PER_THREAD, cores), 1)


def _products(config: Config) -> Iterator[int]:
    for scope in {each.scope for each in config.bindings} | {""}:
        seen = [x for within in ("", scope) for x in config.bindings if x.scope == within]
        level = Config(seen)
        if isinstance(agent := level.value("AgentParameters.agent"), Reference):
            name = agent.name.rpartition(".")[2]
            batch, widths = (_value(level, name, x) for x in ("batch_size", "hidden_sizes"))
            if isinstance(widths, Sequence) and all(type(x) is int for x in (batch, *widths)):
                yield from (batch * a * b for a, b in itertools.pairwise(widths))


def _value(config: Config, agent: str, parameter: str) -> Any:
    """What is bound, or else a built-in agent's default."""
    kind = getattr(agents, agent, None)
    known = inspect.signature(kind).parameters if isinstance(kind, type) else {}
    default = known[parameter].default if parameter in known else None
    return config.value(f"{agent}.{parameter}", default)
