"""Makes batches of environments from their parameters."""

import copy
import dataclasses
import logging
from collections import ChainMap
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.adapter import GymnasiumAdapter, make_task
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.host.processes import NoSimulatorError, ProcessGroup
from tf_hrl.envs.host.simulators import WrapperGroup
from tf_hrl.envs.host.spreading import spread
from tf_hrl.envs.host.vector import VectorGroup
from tf_hrl.envs.making import (
    ENTRY_POINT,
    Recipe,
    SecondCopyError,
    SharedSimulatorError,
    call_factory,
    make_copies,
    registration_of,
)
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tensor import TensorEnvironment
from tf_hrl.envs.tensor_batch import TensorBatch
from tf_hrl.envs.vector import for_rows
from tf_hrl.envs.wrappers import GymWrapper, get_env

_LOG = logging.getLogger(__name__)
_OWN_TASK = "To evaluate on the training task, set EnvironmentParameters.eval_kwargs = {}."


def make_batch(
    parameters: EnvironmentParameters,
    rows: int,
    evaluation: bool = False,
    like: BatchedEnvironment | None = None,
    whole: bool = False,
) -> BatchedEnvironment:
    """`rows` new copies of the training environment, or of the evaluation one.

    `like` is a batch of the training environment that exists already, and spares finding out what
    that has found out. If a copy cannot be made beside another, this raises `SecondCopyError` and
    leaves none of its own open. A vector environment that cannot be told its size gives all of its
    copies, unless one row is asked for and not the `whole`.
    """
    if parameters.single_copy and (rows > 1 or like) and not (like and like.in_graph):
        raise SecondCopyError("EnvironmentParameters.single_copy allows no further copy.")
    if evaluation and (like or parameters.eval_kwargs is not None):
        return _make_for_evaluation(parameters, rows, evaluation_kwargs(parameters, like), like)
    try:
        batch = _make_batch(parameters, rows, parameters.kwargs, like, whole)
    except SecondCopyError as error:
        if like or evaluation:
            raise
        fix = "If it can exist only once, set num_envs to 1."
        raise type(error)(f"{error} {fix}") from error.__cause__
    if not (evaluation and batch.evaluation_arguments()):
        return batch
    parameters = batch.parameters  # with what its trial found
    with closing(batch):  # Only a copy can say with which arguments it wants to be evaluated.
        kwargs = evaluation_kwargs(parameters, batch)
    return _make_for_evaluation(parameters, rows, kwargs, None)


def spread_if_slow(batch: BatchedEnvironment) -> None:
    """Moves a new batch's copies to other processes, if that is left open, safe and worth it."""
    parameters = batch.parameters
    runs_more = parameters.events or parameters.controllers  # which may reach into the copies
    if parameters.processes or parameters.seed_once or runs_more or batch.rows == 1:
        return
    if isinstance(batch, HostBatch) and type(group := batch.simulators) is WrapperGroup:
        recipe = _recipe(parameters, parameters.kwargs)
        if others := spread(group, recipe, parameters.process_timeout):
            batch.step_with(others)


def make_or_borrow(
    parameters: EnvironmentParameters,
    rows: int,
    like: BatchedEnvironment | None,
    evaluation: bool = False,
) -> tuple[BatchedEnvironment, bool]:
    """Makes `rows` copies, or else one, or else borrows the first of `like`, and says if it did."""
    try:
        return make_batch(parameters, rows, evaluation, like), False
    except SecondCopyError as error:
        # A single copy would share with training's, where no trial could show it.
        if rows > 1 and not (like and isinstance(error, SharedSimulatorError)):
            return make_or_borrow(parameters, 1, like, evaluation)
        if like is None:
            raise
        if evaluation and (names := ", ".join(like.evaluation_arguments())):
            raise _cannot_evaluate(parameters, like, names, error) from error.__cause__
        _LOG.warning("%s So evaluation uses the training copy, between episodes.", error)
        return like.borrow(), True


def _cannot_evaluate(
    parameters: EnvironmentParameters, like: BatchedEnvironment, names: str, error: Exception
) -> UsageError:
    """Explains why no copy with evaluation's own arguments could be made."""
    try:
        make_batch(parameters, 1, like=like).close()
    except SecondCopyError:
        return UsageError(
            f"{error} So evaluation cannot have a copy with its own {names}. {_OWN_TASK}"
        )
    return UsageError(
        f"Making the environment with evaluation's {names} raised {error.__cause__ or error!r}. "
        "Correct EnvironmentParameters.eval_kwargs."
    )


def as_batch(env: Any) -> BatchedEnvironment:
    """A single environment as a batch of one; a batch as it is."""
    if isinstance(env, BatchedEnvironment):
        return env
    if isinstance(env, TensorEnvironment):
        return TensorBatch(env, 1)
    return HostBatch([env if isinstance(env, GymWrapper) else get_env(env)])


def evaluation_kwargs(
    parameters: EnvironmentParameters, like: BatchedEnvironment | None = None
) -> ChainMap[str, Any]:
    """The arguments with which evaluation makes its environments. Without `like`, it may make one.

    No value is looked up here, since that builds it anew if it comes from gin.
    """
    own: Any = like.evaluation_arguments() if like else parameters.eval_kwargs
    if own is None:
        with closing(make_batch(parameters, 1)) as probe:
            own = probe.evaluation_arguments()
    return ChainMap(own, parameters.kwargs)  # type: ignore[arg-type]


def make_one(
    parameters: EnvironmentParameters, kwargs: Mapping[str, Any]
) -> TensorEnvironment | GymWrapper:
    """One environment, as a tensor task where it is one."""
    return _registered_task(parameters, kwargs) or _checked(_recipe(parameters, kwargs).make())


def on_host(task: TensorEnvironment, parameters: EnvironmentParameters) -> EnvironmentParameters:
    """Returns the parameters under which a task that is already made steps through gymnasium."""
    task = copy.copy(task)  # It may be the user's own instance.
    task.max_frames = limit = parameters.max_frames or task.max_frames
    adapted = partial(GymnasiumAdapter, lambda: task)
    return dataclasses.replace(
        parameters, env=adapted, kwargs={}, eval_kwargs={}, max_frames=limit, processes=1
    )


def _make_for_evaluation(
    parameters: EnvironmentParameters,
    rows: int,
    kwargs: ChainMap[str, Any],
    like: BatchedEnvironment | None,
) -> BatchedEnvironment:
    try:
        return _make_batch(parameters, rows, kwargs, like)
    except UsageError as error:
        if isinstance(error, SecondCopyError) or not (names := ", ".join(kwargs.maps[0])):
            raise
        message = f"Evaluation needs a copy with its own {names}. {error} {_OWN_TASK}"
        raise type(error)(message) from error.__cause__


def _make_batch(
    parameters: EnvironmentParameters,
    rows: int,
    kwargs: Mapping[str, Any],
    like: BatchedEnvironment | None = None,
    whole: bool = False,
) -> BatchedEnvironment:
    made, size = _registered_task(parameters, kwargs), 0
    if like is not None:
        parameters = dataclasses.replace(parameters, origins=like.parameters.origins)
    if made is None:
        made, size = _make_simulators(parameters, rows, kwargs, like, whole)
    if isinstance(made, TensorEnvironment) and not (parameters.events or parameters.controllers):
        return TensorBatch(made, rows, parameters.max_frames, parameters)
    if isinstance(made, TensorEnvironment):  # Python has to run between its steps.
        made, size = _make_simulators(on_host(made, parameters), rows, {}, None)
    with ExitStack() as on_failure:
        on_failure.callback(made.close)
        batch = HostBatch(made, parameters.max_frames, parameters, like)
        on_failure.pop_all()
    batch.size_in_bytes = size
    return batch


def _make_simulators(
    parameters: EnvironmentParameters,
    rows: int,
    kwargs: Mapping[str, Any],
    like: BatchedEnvironment | None,
    whole: bool = False,
) -> tuple[Any, int]:
    """The copies and their size in bytes, or a tensor task if the factory turns out to make one."""
    single, processes = _recipe(parameters, kwargs), parameters.processes or 1
    recipe = for_rows(single, rows, parameters.vectorized, processes)
    if processes > 1 and recipe is single and not (like and like.in_graph):
        with suppress(NoSimulatorError):
            timeout, is_further = parameters.process_timeout, like is not None
            group = ProcessGroup(recipe, rows, processes, timeout, is_further)
            return group, group.size_in_bytes
    existing = like.simulators if isinstance(like, HostBatch) else None
    copies, size = make_copies(recipe, rows, getattr(existing, "members", ()))
    if isinstance(copies[0], VectorEnv):
        return VectorGroup(copies[0], recipe, whole or rows > 1), 0
    if isinstance(_checked(copies[0]), TensorEnvironment):
        return copies[0], 0
    return WrapperGroup(copies), size


def _recipe(parameters: EnvironmentParameters, kwargs: Mapping[str, Any]) -> Recipe:
    if (env := parameters.env) is None:
        raise UsageError("No environment is set. Pass --env, or bind EnvironmentParameters.env.")
    if not (isinstance(env, str) or callable(env)):
        raise UsageError(
            f"EnvironmentParameters.env must be an id, or a function or class that makes a new "
            f"environment each time, not {env!r}. In gin, leave out the ()."
        )
    goals = parameters.goal_info_key, parameters.task_id, parameters.goal_indices
    return Recipe(env, kwargs, parameters.max_frames, parameters.reading_version, *goals)


def _registered_task(parameters: EnvironmentParameters, kwargs: Mapping[str, Any]) -> Any:
    """The tensor task that an id stands for, without its gymnasium adapter, or None."""
    registered = registration_of(parameters.env)
    if not (registered and registered.entry_point == ENTRY_POINT):
        return None
    return _checked(call_factory(parameters.env, make_task, registered.kwargs | dict(kwargs)))


def _checked(made: Any) -> TensorEnvironment | GymWrapper:
    if not isinstance(made, TensorEnvironment | GymWrapper):
        raise UsageError(
            f"EnvironmentParameters.env made {made!r}. It must make a gymnasium.Env or VectorEnv, "
            "a GymWrapper or a TensorEnvironment. The package shimmy converts those of others."
        )
    return made
