"""The one private call of TensorFlow that serving makes, with its public fallback."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def session_callable(
    session: Any, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[..., Sequence[np.ndarray]]:
    """A function from the arrays for `feeds` to those of `fetches`."""
    try:
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        return session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
    except (ImportError, AttributeError, TypeError):
        # This works its feeds out again on every call, which takes longer than a policy does.
        return session.make_callable(list(fetches), list(feeds))
