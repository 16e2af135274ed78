"""Plays an export, or a graph that holds a checkpoint, on fresh episodes, and can record them."""

import dataclasses
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import tensorflow as tf

from tf_hrl.core.actions import ActionLayout, flat_space, layout_of, nested_space
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, DESIRED_GOAL, entry_name, leaf_of, leaves, pick
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.core.tensors import Nest, Observation, select
from tf_hrl.datasets.npz import write_npz
from tf_hrl.envs.batch import READING_SETTINGS, BatchedEnvironment, EnvStep
from tf_hrl.envs.events import EVENTS
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.host.simulators import WrapperGroup
from tf_hrl.envs.masks import choice_counts
from tf_hrl.graph import EnvironmentParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.serving.export import has_no_action
from tf_hrl.serving.loader import LoadedPolicy, load_policy
from tf_hrl.serving.model import explaining_checks, load_step
from tf_hrl.training.evaluation import Evaluation, Evaluator, fresh_seed
from tf_hrl.training.metrics import Metrics
from tf_hrl.training.players import ExportPlayer, Played, Player, StackPlayer
from tf_hrl.training.snapshot import holding_weights
from tf_hrl.training.trace import trace_rows

_OBSERVED = ("observations", "next_observations")


class Recording:
    """Keeps what an evaluation plays, for a video, and if asked for a dataset or a trace."""

    def __init__(self, with_observations: bool, with_decisions: bool = False) -> None:
        self.with_decisions = with_decisions
        self._left_out = () if with_observations else _OBSERVED
        self._batches = defaultdict[str, list[Any]](list)
        self._steps: dict[str, Any] = {}
        self._episode_of_step = np.zeros(0, int)
        self._layout: ActionLayout | None = None

    def keep(self, **values: Nest) -> None:
        """Hands one batched step's values to Python. XLA cannot compile that."""
        values = {key: x for key, x in values.items() if key not in self._left_out}

        def keep(*arrays: np.ndarray) -> bool:
            for key, x in tf.nest.pack_sequence_as(values, list(map(np.array, arrays))).items():
                self._batches[key].append(x)
            return True

        tf.numpy_function(keep, tf.nest.flatten(values), tf.bool)

    def finish(self, env: BatchedEnvironment, episodes: int) -> None:
        """Puts the steps of the episodes that counted in order, in the environment's own units."""
        steps = {
            key: tf.nest.map_structure(lambda *x: np.stack(x), *batches)
            for key, batches in self._batches.items()
        }
        over = steps["terminals"] | steps["timeouts"]
        number = (np.cumsum(over, axis=0) - over) * env.rows + np.arange(env.rows)
        is_idle = steps.pop("is_idle")
        time, row = np.nonzero(
            (number < episodes) & ~(is_idle if env.has_idle_steps else np.False_)
        )
        order = np.argsort(number[time, row], kind="stable")
        self._episode_of_step = number[time, row][order]
        self._steps = steps = tf.nest.map_structure(lambda x: x[time[order], row[order]], steps)
        if tf.nest.flatten(played := steps.pop("played")):
            steps["actions"] = played
        self._layout = layout_of(env.action_space)
        steps["rewards"] = steps["rewards"].astype(float) + env.reward_origin
        keys = {name: entry_name(leaf.path) for name, leaf in env.leaves.items()}
        for side in steps.keys() & _OBSERVED:
            observed = env.uncentred(steps[side])
            kept = (name for name in observed if name in keys or name == ACTION_MASK)
            steps[side] = {keys.get(name, name): observed[name] for name in kept}

    def trace(self, stack: Stack) -> list[dict[str, Any]]:
        """The decisions of these levels, which played."""
        return trace_rows(stack, self._steps, self._episode_of_step)

    def episode(self, index: int) -> tuple[list[Any], list[Nest]]:
        """An episode's actions and, in a tensor task, its states from the first to the last."""
        steps = np.flatnonzero(self._episode_of_step == index)
        actions = list(self._steps["actions"][steps])
        if not (states := self._steps["states"]):
            return actions, []
        places = [(states[0], steps[0]), *((states[1], step) for step in steps)]
        return actions, [tf.nest.map_structure(itemgetter(step), x) for x, step in places]

    def write(self, file: IO[bytes]) -> None:
        """Writes the episodes as a dataset."""
        steps = {
            key: x
            for key, x in self._steps.items()
            if key not in ("states", "decisions", "endings")
        }
        if self._layout:
            actions = self._layout.unflat(steps.pop("actions"))
            for path in (part.leaf.path for part in self._layout.parts.values()):
                steps[entry_name(("actions", *path))] = pick(actions, path)
        write_npz(file, steps, is_nested=list(steps["observations"]) != ["observation"])


class _RecordingPlayer:
    def __init__(self, player: Player, recording: Recording) -> None:
        self._player, self._keep = player, recording.keep
        self.state_spec, self.level_names = player.state_spec, player.level_names
        self.needs_goal_terms = getattr(player, "needs_goal_terms", False)
        self.stack = getattr(player, "stack", None)

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, Played, Metrics]:
        state, played, metrics = self._player.act(state, observation)
        self._keep(observations=observation, actions=played.action)
        return state, played, metrics

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        self._keep(
            next_observations=step.observation,
            rewards=step.reward,
            terminals=step.terminated,
            timeouts=over & ~step.terminated,
            states=step.states,
            played=step.action,
            is_idle=step.is_idle,
        )
        return self._player.observe(state, step, over)


def evaluate_export(
    model_dir: str | Path,
    env_params: EnvironmentParameters,
    episodes: int,
    seed: int = 0,
    recording: Recording | None = None,
    check: Callable[[BatchedEnvironment], Any] = bool,
    show: Callable[[str], Any] = bool,
) -> Evaluation:
    """Plays an export on episodes that training never draws. `check` may refuse the environment.

    Unless they are recorded, the episodes are shared among any tasks that the environment numbers
    from 1, as OGBench's do. `show` gets a line for each task.
    """
    policy = load_for(model_dir, env_params)
    task, choices = task_of(policy, env_params), choice_counts(policy.action_space)

    def as_exported(inputs: Observation) -> Observation:
        for name, origin in policy.origins.items():
            inputs[name] = tf.cast(inputs[name], tf.float64) + origin
        if EVENTS in inputs:
            inputs[EVENTS] = inputs[EVENTS] > 0
        if name := policy.mask_name or "":  # The environment refuses an empty one, with its step.
            is_empty = has_no_action(inputs[name], choices)
            inputs[name] = select(is_empty, tf.ones_like(inputs[name]), inputs[name])
        return inputs

    def check_fit(env: BatchedEnvironment) -> None:
        _check_fit(policy, env)
        check(env)

    player = ExportPlayer(
        load_step(policy.path), as_exported, layout_of(flat_space(policy.action_space))
    )
    played = _play_fresh(player, task, episodes, seed, recording, check_fit, show)
    played.metrics.pop("levels", None)  # the export does not show its levels' insides
    return played


def evaluate_graph(
    graph: GraphManager,
    episodes: int,
    seed: int = 0,
    weights: Mapping[str, np.ndarray] | None = None,
    env_params: EnvironmentParameters | None = None,
    recording: Recording | None = None,
    show: Callable[[str], Any] = bool,
) -> Evaluation:
    """Plays a built graph on the episodes that `evaluate_export` would play."""
    stack = graph.collector.stack
    task = _read_as(env_params or graph.env_params, stack.env.reading_settings())
    if recording:
        with holding_weights(stack, weights):
            player = StackPlayer(stack, recording.keep if recording.with_decisions else None)
            traced = _play_fresh(player, task, episodes, seed, recording, graph.check_fits)
        trace = recording.trace(stack) if recording.with_decisions else None
        return dataclasses.replace(traced, trace=trace)
    count = _count_tasks(task, None if env_params else stack.env)
    length = EnvironmentEpisodes(-(-episodes // max(count, 1)))

    def play(number: int | None) -> Evaluation:
        own = dataclasses.replace(task, task_id=number) if number else env_params and task
        if (played := graph.play(length, fresh_seed(seed), weights, own)) is None:
            raise KeyboardInterrupt  # Only a request to stop training ends it early.
        return played

    return _in_turn(play, count, show)


def _count_tasks(task: EnvironmentParameters, env: BatchedEnvironment | None = None) -> int:
    """Counts the tasks that are numbered and left to choose. `env` saves making a copy to ask."""
    if task.goal_info_key is None or task.task_id is not None:
        return 0
    one = dataclasses.replace(task, num_envs=1, processes=1)
    with nullcontext(env) if env else closing(make_batch(one, 1)) as asked:
        return asked.declared("num_tasks", 0) if asked.declared("choose_task") else 0


def _in_turn(
    play: Callable[[int | None], Evaluation], count: int, show: Callable[[str], Any]
) -> Evaluation:
    parts = []
    for number in range(1, count + 1):
        parts.append(play(number))
        show(f"Task {number}: {parts[-1]}")
    return _pooled(parts) if parts else play(None)


def _pooled(parts: Sequence[Evaluation]) -> Evaluation:
    """Joins evaluations of equally many episodes."""
    episodes = [episode for part in parts for episode in part.episodes]
    metrics = dict(parts[0].metrics)
    for name in (x for x, value in metrics.items() if isinstance(value, float)):
        metrics[name] = float(np.mean([part.metrics.get(name) or 0 for part in parts]))
    metrics.pop("levels", None)
    spread = float(np.std([episode["return"] for episode in episodes], ddof=len(episodes) > 1))
    return Evaluation(metrics | {"episodes": len(episodes), "return_std": spread}, episodes)


def load_for(model_dir: str | Path, env_params: EnvironmentParameters) -> LoadedPolicy:
    """Loads an export with the controllers and events of its run's task."""
    return load_policy(model_dir, env_params.controllers, env_params.events)


def task_of(policy: LoadedPolicy, env_params: EnvironmentParameters) -> EnvironmentParameters:
    """Gives an environment the settings under which a policy read its own."""
    older = {"reading_version": min(env_params.reading_version, 2)}
    task = _read_as(env_params, policy.description["environment"] or older)
    task = dataclasses.replace(task, **policy.python.environment_settings())
    is_pair = len(leaves(policy.observation_space)) == 2  # as the offline presets make it
    if is_pair and DESIRED_GOAL in policy.description["inputs"] and task.goal_info_key is None:
        return dataclasses.replace(task, goal_info_key="goal")
    return task


def changed_task(
    own: EnvironmentParameters, env: Any = None, env_kwargs: Mapping[str, Any] | None = None
) -> EnvironmentParameters:
    """A run's task with another environment, or with arguments that outrank its own."""
    if env is not None and env != own.env:
        own = dataclasses.replace(own, env=env, kwargs={}, eval_kwargs=None)
    if not env_kwargs:
        return own
    # Chained, because looking a value up builds it if it comes from gin.
    kwargs, eval_kwargs = (
        None if x is None else ChainMap(dict(env_kwargs), cast(dict, x))
        for x in (own.kwargs, own.eval_kwargs)
    )
    return dataclasses.replace(own, kwargs=kwargs or {}, eval_kwargs=eval_kwargs)


def _read_as(task: EnvironmentParameters, settings: Mapping[str, Any]) -> EnvironmentParameters:
    """An export may be a stranger's, so it says how to read the environment and never which."""
    given = {name: settings[name] for name in READING_SETTINGS if settings.get(name) is not None}
    return dataclasses.replace(task, **given)


def _play_fresh(
    player: Player,
    env_params: EnvironmentParameters,
    episodes: int,
    seed: int,
    recording: Recording | None,
    check_fit: Callable[[BatchedEnvironment], None],
    show: Callable[[str], Any] = bool,
) -> Evaluation:
    """Plays without XLA, in environments of its own, which `check_fit` may refuse."""
    player = _RecordingPlayer(player, recording) if recording else player
    count = 0 if recording else _count_tasks(env_params)
    length = EnvironmentEpisodes(-(-episodes // max(count, 1)))
    evaluator = Evaluator(player, env_params, length, xla=False)

    def play(number: int | None) -> Evaluation:
        if number:
            cast(HostBatch, evaluator.env).simulators.on_all(WrapperGroup.choose_task, number)
        return cast(Evaluation, evaluator.play(fresh_seed(seed)))

    with closing(evaluator.env) as env:
        check_fit(env)
        with explaining_checks():
            played = _in_turn(play, count, show)
    if recording:
        recording.finish(env, episodes)
    return played


def _check_fit(policy: LoadedPolicy, env: BatchedEnvironment) -> None:
    needed, given = (
        {name: (x.shape, x.dtype) for name, x in leaves(space).items()}
        for space in (policy.observation_space, env.uncentred_space)
    )
    flat = (flat_space(x.action_space) for x in (policy, env))
    actions = [(leaf_of(space)[2:], choice_counts(space)) for space in flat]
    if needed != given or actions[0] != actions[1]:
        raise UsageError(
            f"The model maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {env.uncentred_space} and {nested_space(env.action_space)}. Give "
            "the environment that it was trained on."
        )
    # An export of an earlier release may have left a mask unread, and acts as it did.
    is_strict = policy.mask_name or policy.description["environment"]
    if is_strict and policy.mask_name != env.mask_name:
        raise UsageError(
            f"The model was trained {'with' if policy.mask_name else 'without'} action masks, and "
            f"the environment gives {'none' if policy.mask_name else 'them'}. Give the environment "
            "that it was trained on."
        )
