"""HIRO's Ant Maze, Ant Push and Ant Fall (arXiv 1805.08296) as gymnasium goal environments."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np
from mujoco import rollout

from tf_hrl.core import spaces
from tf_hrl.core.checks import check_choice, check_count
from tf_hrl.core.errors import NonFiniteError, UsageError
from tf_hrl.core.process import available_cores
from tf_hrl.envs.tasks import ant_model, ant_registry
from tf_hrl.envs.tasks.ant_model import ANT_POSITIONS, ANT_VELOCITIES
from tf_hrl.envs.tasks.drawing import draw_maze

FRAME_SKIP = 5
SUCCESS_DISTANCE = 5.0

Observation = dict[str, np.ndarray]

_STEP_SECONDS = FRAME_SKIP * ant_model.TIMESTEP
_CLOCK_PER_STEP = 0.001
_RESET_NOISE = 0.1
_MAX_HEIGHT = 12.0
_STATE = int(mujoco.mjtState.mjSTATE_FULLPHYSICS)  # time, qpos, qvel
_CALLING_THREAD = rollout.Rollout(nthread=0)


class AntEnv(gymnasium.Env):
    """An ant that has to walk to a target. docs/ant.md describes the tasks.

    Args:
        target: A point; 'uniform' for a new one in each episode; or None for the paper's choice
            in training.
        render_mode: 'rgb_array' draws the task from above.
        num_threads: The threads on which a batch of these is stepped; by default, one per core.

    Attributes:
        layout: The floor plan.
        model, data: MuJoCo's model and state.
        subgoals: Points for `render` to draw, such as the lower levels' targets.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": round(1 / _STEP_SECONDS),
    }
    task: ant_registry.AntTask
    success_radius = SUCCESS_DISTANCE
    _observes_clock = True

    def __init__(
        self,
        target: Sequence[float] | str | None = None,
        render_mode: str | None = None,
        num_threads: int | None = None,
    ) -> None:
        if render_mode is not None:
            check_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self.num_threads = None if num_threads is None else check_count("num_threads", num_threads)
        self.layout = self.task.layout
        self.subgoals: Sequence[Any] = ()
        self.model = ant_model.build_model(self.layout)
        self.data = mujoco.MjData(self.model)
        # Where each observed value is in a state, and its scale: time is observed as steps.
        columns = np.r_[1 + np.arange(ANT_POSITIONS), 1 + self.model.nq + np.arange(ANT_VELOCITIES)]
        if self._observes_clock:
            columns = np.append(columns, 0)
        self._readout = columns, np.where(columns == 0, _CLOCK_PER_STEP / _STEP_SECONDS, 1.0)

        low, high = self.layout.outline
        size = len(self.task.target)
        low, high = np.append(low, 0)[:size], np.append(high, _MAX_HEIGHT)[:size]
        unbounded = np.full(len(columns), np.inf)
        self.observation_space = gymnasium.spaces.Dict(
            observation=spaces.box(-unbounded, unbounded),
            achieved_goal=spaces.box(low, high),
            desired_goal=spaces.box(low, high),
        )
        self.action_space = spaces.box(*self.model.actuator_ctrlrange.T)
        self._fixed_target = self._check_target(target, low, high)
        self._target = np.array(self.task.target, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Puts the ant near its default pose and the blocks at rest, and starts an episode."""
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        rng = self.np_random
        self.data.qpos[:ANT_POSITIONS] += rng.uniform(-_RESET_NOISE, _RESET_NOISE, ANT_POSITIONS)
        self.data.qvel[:ANT_VELOCITIES] = rng.normal(0, _RESET_NOISE, ANT_VELOCITIES)
        mujoco.mj_normalizeQuat(self.model, self.data.qpos)
        return self.new_episode(), {}

    def new_episode(self) -> Observation:
        """Draws a new target, leaves the ant where it is, and returns the observation."""
        self._target = np.array(self._draw_target(), np.float32)
        return _only_row(_observe([self], _read_states([self])))

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Applies eight torques for 0.1 s. The episode never ends early, not even on a fall."""
        actions = np.asarray(action)[None]
        observations, rewards, successes = _step([self], actions, _CALLING_THREAD, [self.data])
        info = {"is_success": bool(successes[0])}
        return _only_row(observations), float(rewards[0]), False, False, info

    @staticmethod
    def compute_reward(achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """Minus the distance between the goals: [..., D] -> [...]."""
        return -_distance(achieved_goal, desired_goal)

    def set_state(self, qpos: Any, qvel: Any) -> None:
        """Sets the positions and velocities: the ant's 15 and 14, then two for each block."""
        self.data.qpos[:], self.data.qvel[:] = qpos, qvel

    def render(self) -> Any:
        """The task from above as an RGB array, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        model, data = self.model, self.data
        mujoco.mj_kinematics(model, data)
        capsules = model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
        centres = data.geom_xpos[capsules]
        halves = data.geom_xmat[capsules, 2::3] * model.geom_size[capsules, 1:2]
        blocks = np.unique(model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE])
        return draw_maze(
            self.layout,
            data.qpos[:2],
            self._target,
            self.subgoals,
            target_radius=self.success_radius,
            blocks=data.xpos[blocks],
            limbs=zip(centres - halves, centres + halves, strict=True),
            size=480,
        )

    @classmethod
    def batch_stepper(cls, envs: Sequence["AntEnv"]) -> "AntBatch | None":
        """Steps `envs` together on threads, unless a subclass has a `step` that this would skip."""
        return AntBatch(envs) if cls.step is AntEnv.step else None

    def _draw_target(self) -> np.ndarray:
        if self._fixed_target is not None:
            return self._fixed_target
        return self.np_random.uniform(self.task.target_low, self.task.target_high)

    def _check_target(self, target: Any, low: np.ndarray, high: np.ndarray) -> np.ndarray | None:
        if target is None:
            target = "uniform" if self.task.trains_on_uniform_targets else self.task.target
        if isinstance(target, str) and target == "uniform":
            return None
        try:
            point = np.array(target, np.float32)
        except (TypeError, ValueError):
            point = np.empty(0, np.float32)
        if point.shape != low.shape or not np.all((low <= point) & (point <= high)):
            raise UsageError(
                f"The target of {type(self).__name__} must be 'uniform' or a point from "
                f"{low.tolist()} to {high.tolist()}, such as {self.task.target}, not {target!r}."
            )
        return point


class AntMaze(AntEnv):
    """A U-shaped corridor whose far end lies just behind a wall."""

    task = ant_registry.MAZE
    default_eval_kwargs: ClassVar[dict[str, Any]] = {"target": task.target}


class AntPush(AntEnv):
    """A block bars the way. Pushed straight on, it plugs the target's cell for good."""

    task = ant_registry.PUSH
    default_eval_kwargs: ClassVar[dict[str, Any]] = {"target": task.target}


class AntFall(AntEnv):
    """A chasm bars the way, until a block is pushed into it as a bridge."""

    task = ant_registry.FALL
    default_eval_kwargs: ClassVar[dict[str, Any]] = {"target": task.target}


class AntBatch:
    """Steps any rows of a list of environments of one task in one call, outside the GIL.

    All state stays in the environments, so they may be reset or stepped alone in between.
    """

    def __init__(self, envs: Sequence[AntEnv]) -> None:
        self._envs = list(envs)
        threads = min(envs[0].num_threads or available_cores(), len(envs))
        self._pool = rollout.Rollout(nthread=threads) if threads > 1 else _CALLING_THREAD
        self._workspaces = [mujoco.MjData(envs[0].model) for _ in range(threads)]

    def step(
        self, rows: np.ndarray, actions: np.ndarray
    ) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray]:
        """Gives each of `rows` its action: (observations, rewards, terminated, successes)."""
        envs = [self._envs[row] for row in rows]
        observations, rewards, successes = _step(envs, actions, self._pool, self._workspaces)
        named = {f"observation_{key}": value for key, value in observations.items()}
        return named, rewards, np.zeros(len(envs), bool), successes


def _step(
    envs: Sequence[AntEnv],
    actions: np.ndarray,
    pool: rollout.Rollout,
    workspaces: list[mujoco.MjData],
) -> tuple[Observation, np.ndarray, np.ndarray]:
    """The one stepping rule, for a lone environment too: (observations, rewards, successes)."""
    torques = np.asarray(actions, np.float64)
    # The rollout below skips its own, slower checks.
    if torques.shape != (len(envs), envs[0].model.nu):
        raise UsageError(f"An ant's action is 8 torques, not of shape {torques.shape[1:]}.")
    if not np.isfinite(torques).all():
        raise NonFiniteError("An ant's action is NaN or infinite. Check the policy's weights.")
    states = _read_states(envs)
    substeps = np.empty((len(envs), FRAME_SKIP, states.shape[1]))
    pool.rollout(
        [env.model for env in envs],
        workspaces,
        states,
        torques[:, None].repeat(FRAME_SKIP, axis=1),
        nstep=FRAME_SKIP,
        state=substeps,
        skip_checks=True,
        # Two pieces a thread: more cost wake-ups, and with one the threads wait for each other.
        chunk_size=max(len(envs) // (2 * len(workspaces)), 1),
    )
    states = substeps[:, -1]
    for env, state in zip(envs, states, strict=True):
        mujoco.mj_setState(env.model, env.data, state, _STATE)
    observations = _observe(envs, states)
    goals = observations["achieved_goal"], observations["desired_goal"]
    successes = _distance(*goals) < envs[0].success_radius
    return observations, envs[0].compute_reward(*goals, None), successes


def _distance(first: Any, second: Any) -> np.ndarray:
    return np.hypot.reduce(np.subtract(first, second, dtype=np.float64), axis=-1)


def _read_states(envs: Sequence[AntEnv]) -> np.ndarray:
    states = np.empty((len(envs), mujoco.mj_stateSize(envs[0].model, _STATE)))
    for env, state in zip(envs, states, strict=True):
        mujoco.mj_getState(env.model, env.data, state, _STATE)
    return states


def _observe(envs: Sequence[AntEnv], states: np.ndarray) -> Observation:
    columns, scales = envs[0]._readout
    values = (states.take(columns, axis=1) * scales).astype(np.float32)
    targets = np.array([env._target for env in envs])
    positions = values[:, : targets.shape[1]].copy()
    return {"observation": values, "achieved_goal": positions, "desired_goal": targets}


def _only_row(observations: Observation) -> Observation:
    return {key: value[0] for key, value in observations.items()}
