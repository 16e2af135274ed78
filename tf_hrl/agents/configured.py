"""A base for agents whose settings are fields, and whose networks begin with `Encoders`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Annotated, Any, NamedTuple, TypeVar, dataclass_transform, get_type_hints

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration, ReplayWindow
from tf_hrl.agents.encoders import Encoders
from tf_hrl.core.checks import check_count, check_positive, check_range, check_sizes
from tf_hrl.core.schedules import Schedule
from tf_hrl.core.tensors import Nest
from tf_hrl.core.transitions import Features, Transition

_Agent = TypeVar("_Agent")


class Range(NamedTuple):
    """In `Annotated`: the range of a number, or of the first value of a schedule."""

    low: float = 0.0
    high: float = math.inf
    above_zero: bool = False  # A schedule may still begin at 0.


Count = Annotated[int, check_count]
Widths = Annotated[Sequence[int], check_sizes]
Weight = Annotated[float, Range()]
Positive = Annotated[float, Range(above_zero=True)]
Share = Annotated[float, Range(high=1.0)]
PositiveShare = Annotated[float, Range(high=1.0, above_zero=True)]
Rate = Annotated[float | Schedule, Range(above_zero=True)]


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def settings(kind: type[_Agent]) -> type[_Agent]:
    """Makes the annotated attributes of a `ConfiguredAgent` its keyword arguments."""
    return dataclass(kw_only=True, eq=False, repr=False)(kind)


@settings
class ConfiguredAgent(Agent):
    """An agent whose class, marked `@settings`, lists each setting once with its type and default.

    `__post_init__` checks the settings, and a subclass extends it to make its networks. A setting
    that was given a schedule is read with `current`. The settings `discount`, `batch_size`, `torso`
    and `recurrence`, if the class has them, mean what they do for the built-in agents: begin each
    network with `self.encoders.make`.

    Args:
        spaces: Given by the level.
        batch_size: Transitions per update.
        torso: A function that returns a Keras layer or model, to go before the dense layers.
        learning_rate: For Adam: a number or a schedule.
        discount: For each action, or each turn of full length below. 'auto' is 1 - 1 / horizon.
        recurrence: Gives each network a memory of its episode, or below the top of its turn.
        tau: How far the target critics move at each update.
    """

    spaces: AgentSpaces = field(kw_only=False)

    def __post_init__(self) -> None:
        given, hints = vars(self), get_type_hints(_declaring_class(self), include_extras=True)
        common = {name: given[name] for name in ("discount", "batch_size") if name in given}
        super().__init__(self.spaces, **common)
        for each in fields(self):
            for check in getattr(hints[each.name], "__metadata__", ()) if each.init else ():
                if given[each.name] is not None or each.default is not None:
                    given[each.name] = self._checked(each.name, hints[each.name], check)
        self.encoders = Encoders(self, given.pop("torso", None), given.get("recurrence"))

    @cached_property
    def state_spec(self) -> Nest:
        """The state of the encoders' cells."""
        return self.encoders.state_spec

    @cached_property
    def replay_window(self) -> ReplayWindow | None:  # type: ignore[override]
        """The sequences that `recurrence` asks for."""
        return self.encoders.replay_window

    def step(
        self, observation: Features, state: Nest, exploration: Exploration | None
    ) -> tuple[tf.Tensor, Nest]:
        if self.encoders.recurrence is None:
            return super().step(observation, state, exploration)
        observation, state = self.encoders.advance(observation, state)
        action = tf.cast(self.act(observation, exploration), self.spaces.action_spec.dtype)
        return action, self.with_action(state, action)

    def with_state(self, observation: Features, state: Nest) -> Features:
        if self.encoders.recurrence is None:
            return observation
        return self.encoders.advance(observation, state)[0]

    def with_action(self, state: Nest, action: tf.Tensor) -> Nest:
        return self.encoders.with_action(state, action) if self.encoders.recurrence else state

    def prepare_batch(self, batch: Transition) -> Transition:
        return self.encoders.with_history(batch) if self.encoders.recurrence else batch

    def check_compiles(self) -> None:
        self.encoders.check_compiles()

    def _checked(self, name: str, hint: Any, check: Range | Callable[[str, Any], Any]) -> Any:
        value = getattr(self, name)
        if not isinstance(check, Range):
            return check(self.setting(name), value)
        if isinstance(value, Schedule) and Schedule in getattr(hint.__origin__, "__args__", ()):
            return self.scheduled(name, value, check.low, check.high)
        if check.above_zero:
            return check_positive(self.setting(name), value, check.high)
        return check_range(self.setting(name), value, check.low, check.high)


def _declaring_class(agent: ConfiguredAgent) -> type:
    """Leaves out a plain subclass, whose own annotations need not be readable."""
    return next(kind for kind in type(agent).__mro__ if "__dataclass_fields__" in vars(kind))
