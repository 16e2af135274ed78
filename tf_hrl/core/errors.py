"""The errors that a command reports as one message and exit status 2."""


class UsageError(ValueError):
    """Bad input. The message says what is wrong, where, and how to fix it."""


class NonFiniteError(UsageError):
    """An observation, a reward or a loss became NaN or infinite."""


class UserEnvironmentError(UsageError):
    """The user's environment raised. `__cause__` is that exception, with its own traceback."""
