"""Builds a plan, and points errors at the bindings behind them."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from tf_hrl.config.calls import Call
from tf_hrl.config.making import Maker
from tf_hrl.config.messages import located, names_binding, plain_message
from tf_hrl.config.resolving import Plan
from tf_hrl.core.errors import UsageError, UserEnvironmentError


class Builder:
    """Turns Calls into objects. A reference without `()` becomes a partial with its bindings."""

    def __init__(self, plan: Plan):
        self._plan = plan
        self._made: list[tuple[Any, Call]] = []
        self._maker = Maker(plan.direct, plan.registry.has_direct_calls, plan.registry)
        self._maker.used = plan.used

    def build(self, value: Any) -> Any:
        with self.in_force():
            return self._maker.build(value, self._made)

    def in_force(self) -> contextlib.AbstractContextManager[None]:
        """Gives the user's direct calls this config's bindings, whichever was built last."""
        return self._maker.bindings.in_force()

    def call_that_made(self, made: Any) -> Call | None:
        return next((call for each, call in self._made if each is made), None)

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds to a refusal the bindings that its message names."""
        try:
            with self.in_force():
                yield
        except UserEnvironmentError:
            raise
        except UsageError as error:
            message = plain_message(error)
            levels = re.findall(r"\blevel_\d+\b", message)
            named = [
                binding
                for call in self._plan.calls
                if not levels or not call.scope or call.scope in levels
                for binding in call.bindings.values()
                if names_binding(message, binding, among_many=True)
            ]
            named = [each for each in named if str(each.location) not in message]
            raise type(error)(message + located(named)) from None
