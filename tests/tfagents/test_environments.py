import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, validate_py_environment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import StepType

from tests.tfagents.tasks import Corridor, GymWalk, TensorWalk
from tf_hrl.core.errors import UsageError
from tf_hrl.envs import GymWrapper, get_env
from tf_hrl.tfagents import to_gymnasium, to_py_environment, to_tf_environment
from tf_hrl.tfagents.specs import action_space_of, observation_space_of, spec_of

FIRST, MID, LAST = (int(kind) for kind in (StepType.FIRST, StepType.MID, StepType.LAST))


class Sampled(gymnasium.Env):
    """Observes samples of a space, and checks each action against another."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1, False, False, {}


EVERY_KIND = spaces.Dict(
    image=spaces.Box(0, 255, (3, 3, 3), np.uint8),
    rest=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-np.inf, np.inf, (2,), np.float64)]),
)


@pytest.mark.parametrize(
    "make",
    [
        lambda: to_py_environment("Pendulum-v1", max_frames=5),
        lambda: to_py_environment("Blackjack-v1"),
        lambda: to_py_environment(gymnasium.make("FrozenLake-v1")),
        lambda: to_py_environment(get_env("CartPole-v1")),
        lambda: to_py_environment("tf_hrl/PointMaze-v0", max_frames=3),
        lambda: to_py_environment(Sampled(EVERY_KIND, spaces.MultiDiscrete([2, 3])), 3),
        lambda: to_py_environment(Sampled(EVERY_KIND, spaces.MultiBinary(2)), 3),
        lambda: to_py_environment(Sampled(EVERY_KIND, spaces.Discrete(2, start=5)), 3),
    ],
)
def test_py_environments_pass_tf_agents_own_check(make):
    validate_py_environment(make(), episodes=2)


def test_a_time_limit_keeps_discount_1_and_a_terminal_does_not():
    env = to_py_environment(GymWalk(), max_frames=2)
    steps = [env.reset(), *(env.step([action]) for action in (1, 1, 0, 3, 3))]
    assert [step.step_type for step in steps] == [FIRST, MID, LAST, FIRST, MID, LAST]
    assert [step.discount for step in steps] == [1, 1, 1, 1, 1, 0]
    assert [step.observation[0] for step in steps] == [0, 1, 2, 0, 3, 6]
    assert env.get_info() == {"label": 0}


def test_a_wrappers_hooks_take_effect():
    class Doubled(GymWrapper):
        def preprocess_obs(self, obs):
            return 2 * obs

    assert to_py_environment(Doubled(GymWalk(label=4))).reset().observation[1] == 8


def test_a_seed_repeats_a_series_of_different_episodes():
    def starts(seed):
        env = to_py_environment("Pendulum-v1", seed=seed)
        return [env.reset().observation.tolist() for _ in range(2)]

    assert starts(1) == starts(1) != starts(2)
    assert starts(1)[0] != starts(1)[1]


@pytest.mark.parametrize("wrap", [tf.function, lambda step: step], ids=["graph", "eager"])
def test_rows_of_a_tensor_task_end_and_restart_separately(wrap):
    env = to_tf_environment(TensorWalk, batch_size=2, max_frames=3)
    step = wrap(env.step)
    steps = [env.reset(), *(step(tf.constant([[1.0], [3.0]])) for _ in range(5))]
    step_type, reward, discount, observation = (np.stack(x, 1) for x in zip(*steps, strict=True))
    assert step_type.tolist() == [[FIRST, MID, MID, LAST, FIRST, MID], [FIRST, MID, LAST] * 2]
    assert discount.tolist() == [[1] * 6, [1, 1, 0] * 2]
    assert reward.tolist() == observation[..., 0].tolist() == [[0, 1, 2, 3, 0, 1], [0, 3, 6] * 2]


def test_a_built_in_task_fits_its_specs_and_its_seed():
    def targets(seed):
        env = to_tf_environment("tf_hrl/PointMaze-v0", batch_size=3, seed=seed)
        step = env.step(tf.zeros([3, 2]))
        for spec, value in zip(*map(tf.nest.flatten, (env.time_step_spec(), step)), strict=True):
            assert spec.is_compatible_with(value[0])
        return step.observation["desired_goal"].numpy().tolist()

    assert targets(1) == targets(1) != targets(2)


@pytest.mark.parametrize("wrap", [lambda env: env, TFPyEnvironment], ids=["py", "tf"])
def test_a_tf_agents_environment_tells_termination_from_truncation(wrap):
    corridor = Corridor(length=2)
    with to_gymnasium(wrap(corridor)) as env:
        assert env.action_space == spaces.Discrete(2, start=1)
        assert env.reset(seed=7)[0]["cell"] == 0
        success, failure = {"is_success": True}, {"is_success": False}
        assert [env.step(2) for _ in range(2)][-1][1:] == (1.0, True, False, success)
        env.reset()
        assert [env.step(1) for _ in range(4)][-1][1:] == (0.0, False, True, failure)
    assert corridor.seeds == [7]
    assert corridor.is_closed


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_tf_agents_environments_pass_gymnasiums_own_check():
    check_env(to_gymnasium(Corridor, length=4), skip_render_check=True)
    check_env(to_gymnasium(to_tf_environment(TensorWalk)), skip_render_check=True)


def test_spaces_come_back_from_specs():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3, start=1)]), b=EVERY_KIND["image"])
    assert observation_space_of(spec_of(space)) == space
    for space in (spaces.MultiDiscrete([2, 3]), spaces.Box(np.float32([0, 1]), 2)):
        assert action_space_of(spec_of(space)) == space
    assert isinstance(observation_space_of(ArraySpec((), np.int64)), spaces.Box)
    assert action_space_of(BoundedArraySpec((1,), np.int32, 0, 4)) == spaces.Discrete(5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: to_tf_environment("Pendulum-v1"), "not a tensor task"),
        (lambda: to_tf_environment(TensorWalk, batch_size=0), "batch_size"),
        (lambda: to_tf_environment(TensorWalk(), size=3), "already made"),
        (lambda: to_py_environment(get_env("Pendulum-v1"), max_frames=3), "already made"),
        (lambda: to_py_environment("Pendulum-v1").render(), "render_mode='rgb_array'"),
        (lambda: to_gymnasium(GymWalk), "needs a PyEnvironment"),
        (lambda: to_gymnasium(BatchedPyEnvironment([Corridor()] * 2, False)), "a batch of 2"),
        (lambda: [to_gymnasium(env) for env in [Corridor()] * 2], "already in use"),
        (lambda: action_space_of({"a": ArraySpec((), np.float32)}), "nested"),
        (lambda: action_space_of(ArraySpec((), np.int32)), "give it bounds"),
    ],
)
def test_what_does_not_fit_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(
    ("discounts", "ends"), [([1, 0], [False, True]), ([0.9, 0.9], [False] * 2)]
)
def test_a_discount_of_zero_terminates_within_an_episode(discounts, ends):
    class Discounting(Corridor):
        def _step(self, action):
            step = self.current_time_step()
            return step._replace(step_type=StepType.MID, discount=np.float32(next(coming, 0.5)))

    env, coming = to_gymnasium(Discounting), iter(discounts)
    env.reset()
    assert [env.step(0)[2] for _ in discounts] == ends
    with pytest.raises(UsageError, match="gives the discounts"):
        env.step(0)
