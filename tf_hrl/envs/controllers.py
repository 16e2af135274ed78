"""Skills in plain Python, which run beside the environment and not in the compiled loop."""

import copy
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.actions import layout_of, nested_space
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import box, is_integer_box
from tf_hrl.envs.masks import nearest_allowed

# What the levels are told of the controllers, beside the observation.
CAN_START, IS_DONE = "can_start", "is_done"

Arguments = spaces.Box | Sequence[Any]


class SkillSettings:
    """What every kind of skill may say about itself. `Controller` explains each."""

    until: Callable[..., Any] | None = None
    can_start: Callable[..., Any] | None = None
    arguments: Any = None
    max_steps: int | None = None
    name: str | None = None

    def __init__(
        self,
        *,
        until: Callable[..., Any] | None = None,
        can_start: Callable[..., Any] | None = None,
        arguments: Arguments | None = None,
        max_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        kind = type(self).__name__
        for setting, function in (("until", until), ("can_start", can_start)):
            if not (function is None or callable(function)):
                raise UsageError(f"{kind}.{setting} must be a function, not {function!r:.100}.")
        # None leaves a subclass's own method or attribute in force.
        given: dict[str, Any] = {"until": until, "can_start": can_start, "name": name}
        if arguments is not None:
            given["arguments"] = _as_box(f"{kind}.arguments", arguments)
        if max_steps is not None:
            given["max_steps"] = check_count(f"{kind}.max_steps", max_steps)
        vars(self).update({key: x for key, x in given.items() if x is not None})

    @property
    def argument_count(self) -> int:
        """How many numbers the manager picks for it."""
        return 0 if self.arguments is None else self.arguments.low.size


class Controller(SkillSettings):
    """A skill whose functions are plain Python, on one raw observation.

    Each environment gets its own copy of the objects and closures behind them, so they may keep
    state. If the object behind `act` has a method `reset`, that is called when a turn begins.

    Args:
        act: `act(observation)` gives the environment's action.
        until: `until(observation)` is asked after each step, and ends the turn if it is true.
        can_start: `can_start(observation)` says whether the manager may choose the skill.
        arguments: A `Box`, or a pair of low and high. The manager then also picks these numbers,
            and `act` and `until` get them second.
        max_steps: The most steps in one turn.
        name: What traces, reports and the export call it. By default the name of `act`.
    """

    def __init__(
        self,
        act: Callable[..., Any],
        *,
        until: Callable[..., Any] | None = None,
        can_start: Callable[..., Any] | None = None,
        arguments: Arguments | None = None,
        max_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(act):
            raise UsageError(f"Controller.act must be a function, not {act!r:.100}.")
        name = name or name_of(act)
        super().__init__(
            until=until, can_start=can_start, arguments=arguments, max_steps=max_steps, name=name
        )
        self.act = act


class RunningControllers:
    """Runs controllers for the rows of a batch, each on copies of its own.

    Args:
        controllers: One entry for each skill, which is None unless that is a controller.
        actions: The environment's actions, as one array.
    """

    def __init__(self, controllers: Sequence[Controller | None], actions: Any) -> None:
        self._templates, self._actions = controllers, actions
        self._copies: dict[int, list[Controller | None]] = {}
        self._running: dict[int, tuple[int, list[np.ndarray]]] = {}

    @property
    def may_keep_state(self) -> bool:
        """Whether any of them is more than plain functions."""
        templates = filter(None, self._templates)
        functions = (x for each in templates for x in (each.act, each.until, each.can_start))
        return any(
            not isinstance(x, types.FunctionType) or _is_function_with_state(x)
            for x in filter(None, functions)
        )

    def can_start(self, row: int, observation: Any) -> list[bool]:
        """Returns a flag for each skill. It is true for those that are no controllers."""
        return [
            not (each and each.can_start) or self._ask(row, index, "can_start", observation)
            for index, each in enumerate(self._templates)
        ]

    def is_done(self, row: int, observation: Any) -> bool:
        """Returns whether the controller that took the row's last step ends its turn here."""
        index, arguments = self._running.get(row, (0, []))
        if row not in self._running or not self._own(row, index).until:
            return False
        return self._ask(row, index, "until", observation, *arguments)

    def act(self, row: int, observation: Any, order: np.ndarray, mask: Any) -> np.ndarray | None:
        """Returns a row's action, or None if its skill is no controller.

        `order` is the skill's index, whether its turn begins, and then its arguments.
        """
        index, was_running = int(order[0]), self._running.pop(row, None)
        if self._templates[index] is None:
            return None
        own, arguments = self._own(row, index), []
        if (space := own.arguments) is not None:
            arguments = [order[2 : 2 + space.low.size].reshape(space.shape).astype(space.dtype)]
        self._running[row] = index, arguments
        if (order[1] or not was_running) and hasattr(
            getattr(own.act, "__self__", own.act), "reset"
        ):
            self._call(index, "reset", getattr(own.act, "__self__", own.act).reset)
        action = self._checked(index, self._call(index, "act", own.act, observation, *arguments))
        return action if mask is None else nearest_allowed(self._actions, action, mask)

    def _own(self, row: int, index: int) -> Any:
        if row not in self._copies:
            memo: dict[int, Any] = {}  # Controllers that share an object go on sharing it.
            self._copies[row] = [x and _own_copy(x, memo) for x in self._templates]
        return self._copies[row][index]

    def _ask(self, row: int, index: int, function: str, *inputs: Any) -> bool:
        answer = self._call(index, function, getattr(self._own(row, index), function), *inputs)
        if np.size(answer) != 1 or np.asarray(answer).dtype.kind not in "biuf":
            raise UsageError(
                f"{function} of {self._named(index)} gave {answer!r:.100}. It must give one bool."
            )
        return bool(np.asarray(answer).item())

    def _call(self, index: int, what: str, function: Callable[..., Any], *inputs: Any) -> Any:
        try:
            return function(*inputs)
        except Exception as error:
            message = f"{what} of {self._named(index)} raised {error!r}."
            raise UserEnvironmentError(message) from error

    def _checked(self, index: int, given: Any) -> np.ndarray:
        space, layout = self._actions, layout_of(self._actions)
        try:
            action = np.reshape(
                layout.flat(given) if layout else np.asarray(given, float), space.shape
            )
            if isinstance(space, spaces.Box):
                action = np.clip(action, space.low, space.high)
                action = np.round(action) if is_integer_box(space) else action
            elif (action % 1).any():
                raise ValueError
            if np.isfinite(action).all() and space.contains(action := action.astype(space.dtype)):
                return action
        except (TypeError, ValueError):
            pass
        raise UsageError(
            f"act of {self._named(index)} gave {given!r:.100}, which is no action of "
            f"{nested_space(space)}."
        )

    def _named(self, index: int) -> str:
        return f"the controller {getattr(self._templates[index], 'name', None) or index!r}"


def name_of(function: Any) -> str | None:
    """Names a function, or the class of a callable object. A lambda has no name."""
    function = getattr(function, "func", function)
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, types.MethodType) and name in ("act", "predict", "__call__"):
        return type(function.__self__).__name__
    return None if name == "<lambda>" else name


def _own_copy(controller: Controller, memo: dict[int, Any]) -> Controller:
    memo[id(controller)] = own = copy.copy(controller)  # for the methods of a subclass
    try:
        vars(own).update({name: _with_own_state(x, memo) for name, x in vars(controller).items()})
    except Exception as error:
        raise UsageError(
            f"Each environment needs its own copy of the controller {controller.name!r}, and "
            f"copying it raised {error!r}. Keep what cannot be copied in a module's variable."
        ) from None
    return own


def _with_own_state(value: Any, memo: dict[int, Any]) -> Any:
    """`copy.deepcopy`, which by itself would leave a function's closure and defaults shared."""
    if type(value) is partial:
        arguments, keywords = copy.deepcopy((value.args, value.keywords), memo)
        return partial(_with_own_state(value.func, memo), *arguments, **keywords)
    if not _is_function_with_state(value):
        return value if isinstance(value, types.ModuleType) else copy.deepcopy(value, memo)
    for cell in value.__closure__ or ():
        if id(cell) not in memo:
            memo[id(cell)] = own_cell = types.CellType()
            own_cell.cell_contents = _with_own_state(cell.cell_contents, memo)
    cells = tuple(memo[id(cell)] for cell in value.__closure__ or ())
    defaults = tuple(_with_own_state(x, memo) for x in value.__defaults__ or ())
    own = types.FunctionType(value.__code__, value.__globals__, None, defaults, cells)
    own.__kwdefaults__ = copy.deepcopy(value.__kwdefaults__, memo)
    return own


def _is_function_with_state(value: Any) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return bool(value.__closure__) or not all(x is None or np.isscalar(x) for x in defaults)


def _as_box(setting: str, given: Any) -> spaces.Box:
    try:
        space = given if isinstance(given, spaces.Space) else box(*map(np.atleast_1d, given))
    except (TypeError, ValueError, AssertionError):
        space = None
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded()):  # type: ignore[union-attr]
        raise UsageError(
            f"{setting} must be a Box of floats with finite bounds, or a pair of low and high, "
            f"not {given!r:.100}. For a choice, list the skill once for each value."
        )
    return space
