"""What the user is told: errors, which a command reports as one message, and notes."""

import contextlib
import logging
from collections.abc import Callable, Iterator


class UsageError(ValueError):
    """Bad input. The message says what is wrong, where, and how to fix it."""


class NonFiniteError(UsageError):
    """An observation, a reward or a loss became NaN or infinite."""


class UserEnvironmentError(UsageError):
    """The user's environment raised. `__cause__` is that exception, with its own traceback."""


class _FirstTime(logging.Handler):
    def __init__(self, seen: set[str], show: Callable[[logging.LogRecord], object]):
        super().__init__()
        self._seen, self._show = seen, show

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self._seen:
            self._seen.add(note)
            self._show(record)


@contextlib.contextmanager
def showing_notes(
    seen: set[str], show: Callable[[logging.LogRecord], object] = logging.root.handle
) -> Iterator[None]:
    """Passes on what the library logs, unless `seen` has it. An outer block stays in charge."""
    logger, handler = logging.getLogger("tf_hrl"), _FirstTime(seen, show)
    with contextlib.ExitStack() as stack:
        if logger.propagate:
            logger.propagate = False
            stack.callback(setattr, logger, "propagate", True)
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
