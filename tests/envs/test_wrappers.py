import functools
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from tests import golden
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.envs import wrappers
from tf_hrl.envs.wrappers import CartPoleWrapper, GymWrapper, NoTimeLimitMujocoWrapper, get_env

cases = functools.partial(golden.cases, "env_wrappers")
pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")


class Scripted(gymnasium.Env):
    """The environment of the recordings. It observes [episode, step]."""

    def __init__(self, terminal_at=None, rewards=(0.0, 0.0, 0.0)):
        self.observation_space = gymnasium.spaces.Box(0, 100, (2,), np.float64)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.terminal_at, self.rewards = terminal_at, rewards
        self.episode, self.t, self.received, self.closed = -1, 0, [], False

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return np.array([self.episode, 0.0]), {"t": 0}

    def step(self, action):
        self.t += 1
        self.received.append(action)
        terminated = self.terminal_at is not None and self.t >= self.terminal_at
        observation = np.array([self.episode, self.t], float)
        return observation, self.rewards[(self.t - 1) % 3], terminated, False, {"t": self.t}

    def close(self):
        self.closed = True


@pytest.fixture
def register(monkeypatch):
    def register(entry_point=Scripted, time_limit=None):
        spec = EnvSpec("Scripted-v0", entry_point, max_episode_steps=time_limit)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register


def current_id(name):
    return {"Pendulum-v0": "Pendulum-v1"}.get(name, name)


def has_time_limit(env):
    return "TimeLimit" in str(env.internal_env)


def episode_length(env):
    env.reset()
    return next(step for step in range(1, 100) if env.step([0.0])[3])


@golden.each(cases("rollout"))
def test_rollouts_match_the_original(register, case):
    inputs, expected = case["inputs"], dict(case["outputs"])
    env = getattr(wrappers, inputs["wrapper"])(
        register(time_limit=inputs["time_limit"]),
        inputs["max_frames"],
        terminal_at=inputs["terminal_at"],
        rewards=inputs["rewards"],
    )
    seen = {name: [] for name in expected} | {"first_obs": env.reset().tolist()}
    for action in inputs["actions"]:
        obs, reward, done, reset = env.step(action)
        assert (type(done), type(reset)) == (float, bool)
        step = {"obs": obs.tolist(), "reward": reward, "done": done, "reset": reset}
        for name, value in (step | {"clock": env.clock}).items():
            seen[name].append(value)
        if reset and inputs["auto_reset"]:
            seen["reset_obs"].append(env.reset().tolist())
    seen["actions_received"] = env.internal_env.unwrapped.received

    # Two departures: a time limit is not a terminal state, and the flag stays up past the limit.
    clock = np.array(expected["clock"])
    expected["done"] = (expected["done"] * (clock >= (inputs["terminal_at"] or np.inf))).tolist()
    expected["reset"] = (expected["reset"] | (clock > inputs["max_frames"])).tolist()
    assert seen == expected


@golden.each(cases("step_before_reset", failed=True))
def test_a_step_before_the_first_reset_is_explained(register, case):
    inputs = case["inputs"]
    env = getattr(wrappers, inputs["wrapper"])(register(time_limit=inputs["time_limit"]))
    assert env.clock == 0
    with pytest.raises(UsageError, match=r"Call reset\(\) before"):
        env.step([0.0])


@golden.each(cases("construct", failed=True))
def test_an_environment_without_wrappers_is_accepted(case):
    bare = Scripted()
    env = getattr(wrappers, case["inputs"]["wrapper"])(bare)
    assert (env.internal_env, env.max_frames) == (bare, None)


@golden.each(cases("get_env"))
def test_get_env_picks_the_original_wrapper(case):
    env = get_env(current_id(case["inputs"]["env_name"]))
    assert {"wrapper": type(env).__name__, "keeps_time_limit": has_time_limit(env)} == case[
        "outputs"
    ]


@golden.each(cases("get_env", failed=True))
def test_get_env_passes_its_arguments_on(case):
    inputs = case["inputs"]
    assert get_env(inputs["env_name"], **inputs["kwargs"]).max_frames == 5


@golden.each(cases("normalize_actions", "unnormalize_actions"))
def test_action_hooks_match_the_original(case):
    action, expected = case["inputs"]["action"], case["outputs"]["value"]
    hook = getattr(getattr(wrappers, case["inputs"]["wrapper"])(Scripted()), case["fn"])
    value = hook(np.array(action) if isinstance(action, list) else action)
    assert isinstance(value, int) == isinstance(expected, int)
    np.testing.assert_allclose(value, expected, rtol=1e-6, strict=True)


@golden.each(cases("normalize_actions", failed=True))
def test_cartpole_takes_a_scalar_as_its_own_first_element(case):
    assert CartPoleWrapper(Scripted()).normalize_actions(case["inputs"]["action"]) == 1


@golden.each(cases("sample"))
def test_samples_follow_the_original_law(case):
    inputs, expected = case["inputs"], case["outputs"]
    env = getattr(wrappers, inputs["wrapper"])(current_id(inputs["env_name"]))
    env.reset(seed=0)
    np.random.seed(0)  # noqa: NPY002
    draws = np.array([env.sample() for _ in range(2000)])
    assert (list(draws.shape[1:]), draws.dtype) == (expected["shape"], expected["dtype"])
    assert expected["low"] <= draws.min() <= draws.max() <= expected["high"]
    tolerance = 0.04 * (expected["high"] - expected["low"])
    for name in ("min", "max", "mean"):
        assert getattr(draws, name)() == pytest.approx(expected[name], abs=tolerance)
    if isinstance(env, CartPoleWrapper):
        for name, actions in (
            ("share_of_ones_normalize", draws),
            ("share_of_ones_unnormalize_then_normalize", env.unnormalize_actions(draws)),
        ):
            share = np.mean([env.normalize_actions(action) for action in actions])
            assert share == pytest.approx(expected[name], abs=tolerance)


@golden.each(cases("cartpole_step"))
def test_the_hooks_let_a_continuous_action_drive_cartpole(case):
    env, action = get_env("CartPole-v0"), np.array(case["inputs"]["action"])
    env.reset(seed=0)
    for hook in case["inputs"]["through"]:
        action = getattr(env, hook)(action)
    _, reward, done, reset = env.step(action)
    seen = {"discrete_action": action, "reward": reward, "done": done, "reset": reset}
    assert seen == case["outputs"]


@golden.each(cases("cartpole_step", failed=True))
def test_step_converts_nothing(case):
    env = get_env("CartPole-v0")
    env.reset(seed=0)
    with pytest.raises((AssertionError, ValueError), match="(?i)invalid"):
        env.step(np.array(case["inputs"]["action"]))


@pytest.mark.parametrize(
    ("wrapper", "max_frames", "expected"),
    [
        (GymWrapper, None, 4),
        (GymWrapper, 3, 3),
        (GymWrapper, 6, 4),
        (NoTimeLimitMujocoWrapper, None, 4),
        (NoTimeLimitMujocoWrapper, 6, 6),
    ],
)
def test_max_frames_is_the_limit_in_effect_wherever_the_time_limit_sits(
    wrapper, max_frames, expected
):
    env = wrapper(RecordEpisodeStatistics(TimeLimit(Scripted(), 4)), max_frames)
    assert env.max_frames == episode_length(env) == expected
    assert isinstance(env.internal_env, RecordEpisodeStatistics)


def test_a_seed_repeats_observations_and_samples():
    env = get_env("Pendulum-v1")
    first, second = (np.append(env.reset(seed=np.int64(7)), env.sample()) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_hooks_info_and_close():
    class Scaled(GymWrapper):
        def custom_init(self):
            self.factor = 10 * self.action_space.shape[0]

        def preprocess_obs(self, obs):
            return self.factor * (obs + 1)

    env = Scaled(Scripted())
    assert (env.reset().tolist(), env.info) == ([10, 10], {"t": 0})
    assert (env.step([0.0])[0].tolist(), env.info) == ([10, 20], {"t": 1})
    env.close()
    assert env.internal_env.closed


@pytest.mark.parametrize("wrapper", [GymWrapper, NoTimeLimitMujocoWrapper])
def test_render_rollout_draws_each_state(wrapper):
    env = wrapper("CartPole-v1")
    left, right = env.render_rollout([[-2.0, 0, 0, 0], [2.0, 0, 0, 0]])
    cart_columns = [np.nonzero(frame[290].sum(axis=-1) == 0)[0].mean() for frame in (left, right)]
    assert cart_columns == pytest.approx([50, 550], abs=2)
    assert env.internal_env.render_mode is None
    env.close()


def test_render_rollout_explains_a_simulator_without_a_state():
    with pytest.raises(UsageError, match="cannot set the state of Scripted"):
        GymWrapper(Scripted()).render_rollout([[0.0]])


def test_a_module_in_the_id_is_imported(tmp_path, monkeypatch):
    (tmp_path / "own_tasks.py").write_text(
        f"import gymnasium as g\ng.register('Own-v0', '{__name__}:Scripted', max_episode_steps=3)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert episode_length(get_env("own_tasks:Own-v0")) == 3
    finally:
        gymnasium.registry.pop("Own-v0", None)
        sys.modules.pop("own_tasks", None)


@pytest.mark.parametrize(
    ("env_name", "kwargs", "message"),
    [
        ("Pendulumm-v1", {}, "Unknown environment 'Pendulumm-v1'.*Did you mean.*Pendulum"),
        ("Pendulum-v9", {}, "Unknown environment 'Pendulum-v9'.*v1"),
        ("Own-v0", {}, "write 'module:Id', as in 'minigrid:MiniGrid"),
        ("MiniGrid-None-v0", {}, "write 'minigrid:MiniGrid-None-v0'"),
        ("ALE/None-v5", {}, "write 'ale_py:ALE/None-v5'"),
        ("FetchNone-v4", {}, "write 'gymnasium_robotics:FetchNone-v4'"),
        ("popgym-None-v0", {}, "write 'popgym:popgym-None-v0'"),
        ("not an id", {}, "Cannot make the environment"),
        ("no_such_module:Own-v0", {}, "cannot be imported.*no_such_module"),
        ("a:b:c", {}, "must be a gymnasium id"),
        (Scripted, {}, "must be a gymnasium id"),
        (Scripted(), {"terminal_at": 2}, "already made"),
        ("Pendulum-v1", {"gravity": 1}, "unexpected keyword argument 'gravity'"),
        ("Pendulum-v1", {"max_frames": 0}, "max_frames must be a whole number"),
    ],
)
def test_bad_arguments_are_explained(env_name, kwargs, message):
    with pytest.raises(UsageError, match=message):
        get_env(env_name, **kwargs)


@pytest.mark.parametrize(
    ("module", "extra"), [("mujoco", "mujoco"), ("gymnasium_robotics", "robotics")]
)
def test_a_missing_extra_is_named(register, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"tf_hrl\[{extra}\]"):
        get_env(register(lambda: __import__(module)))


def test_a_robot_that_fails_on_a_later_mujoco_names_the_extra(register):
    def assert_joint_type():
        raise AssertionError

    with pytest.raises(UserEnvironmentError, match=r"MuJoCo 3.12 or later.*tf_hrl\[robotics\]"):
        get_env(f"gymnasium_robotics:{register(assert_joint_type)}")


def test_a_crash_in_a_constructor_keeps_its_traceback(register):
    with pytest.raises(UserEnvironmentError) as caught:
        get_env(register(lambda: 1 / 0))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("wrapper", [GymWrapper, NoTimeLimitMujocoWrapper])
@pytest.mark.parametrize(
    ("old_method", "message"),
    [
        ({"step": lambda self, action: (np.zeros(2), 0.0, False, {})}, "returns four values"),
        ({"reset": lambda self: np.zeros(2)}, "takes no seed"),
        ({"reset": lambda self, seed=None, options=None: np.zeros(2)}, "returns no info"),
    ],
)
def test_the_old_gym_api_is_explained(register, wrapper, old_method, message):
    env = wrapper(register(type("Old", (Scripted,), old_method), time_limit=5))
    with pytest.raises(UsageError, match=f"old gym API: its .* {message}"):
        episode_length(env)
