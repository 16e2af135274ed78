"""The process's global random generators, which belong to the caller."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf_hrl.xla.private import exchange_seeds, fresh_seeds


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Puts `random` and NumPy's generator back afterwards."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


class OwnGenerators:
    """Private states for all that `keras.utils.set_random_seed` seeds."""

    def __init__(self, seed: int) -> None:
        numpy = np.random.RandomState(seed % 2**32).get_state()
        self._states = random.Random(seed).getstate(), numpy, fresh_seeds(seed)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Global draws come from these states meanwhile, and the caller's do not move."""
        callers = _exchange(self._states)
        try:
            yield
        finally:
            self._states = _exchange(callers)


def _exchange(new: Any) -> Any:
    python, numpy, seeds = new
    old = random.getstate(), np.random.get_state(), exchange_seeds(seeds)  # noqa: NPY002
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
    return old
