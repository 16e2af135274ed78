"""The process's global random generators, which belong to the caller."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from keras.src.backend.common import global_state

from tf_hrl.xla.private import eager_context

_KERAS_NAMES = ("global_random_seed", "global_seed_generator")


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
        keras = [seed, None]
        self._states = random.Random(seed).getstate(), numpy, keras, seed, random.Random(seed)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Global draws come from these states meanwhile, and the caller's do not move."""
        callers = _exchange(self._states)
        try:
            yield
        finally:
            self._states = _exchange(callers)


def _exchange(new: Any) -> Any:
    # Keras and TensorFlow can be seeded, but offer no way to read a seed or to take it back.
    context = eager_context()
    old = (
        random.getstate(),
        np.random.get_state(),  # noqa: NPY002
        list(map(global_state.get_global_attribute, _KERAS_NAMES)),
        context._seed,
        getattr(context, "_rng", None),
    )
    python, numpy, keras, context._seed, context._rng = new
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
    for name, value in zip(_KERAS_NAMES, keras, strict=True):
        global_state.set_global_attribute(name, value)
    return old
