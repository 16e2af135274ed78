"""Under normalising wrappers, every copy gives the task's own observations and rewards."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tests.cases.field_cases import Sensors
from tests.envs.stepping import assert_same, batch, step
from tf_hrl.core.errors import UsageError
from tf_hrl.envs import without_normalizers

task = partial(Sensors, zero=500.0, unit=100.0, pay=70.0)

LAYERS = {
    "normalize": wrappers.NormalizeObservation,
    "clip": lambda env: wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), None),
    "normalize rewards": wrappers.NormalizeReward,
    "clip rewards": lambda env: wrappers.TransformReward(env, lambda x: np.clip(x, -10, 10)),
    "halve": lambda env: wrappers.TransformReward(env, lambda x: x / 2),
    "limit": lambda env: wrappers.TimeLimit(env, 3),
    "stack": lambda env: wrappers.FrameStackObservation(env, 2),
    "flatten": wrappers.FlattenObservation,
    "statistics": wrappers.RecordEpisodeStatistics,
}


def stacked(names):
    env = task()
    for name in names:
        env = LAYERS[name](env)
    return env


def history(make):
    env = batch(make, rows=2)
    return env.reset(0), [step(env) for _ in range(8)]


@pytest.mark.parametrize(
    "names",
    [
        ["normalize"],
        ["statistics", "normalize rewards", "limit"],
        ["flatten", "normalize", "clip", "normalize rewards", "clip rewards", "limit"],
        ["normalize rewards", "halve", "normalize", "limit", "stack", "flatten"],
    ],
)
def test_a_stack_steps_as_it_would_without_its_normalizers(names):
    plain = [name for name in names if not name.startswith(("normalize", "clip"))]
    assert_same(history(partial(stacked, names)), history(partial(stacked, plain)))
    env = batch(partial(stacked, names))
    assert env.wants_normalization == bool(env.export_notes) == ("normalize" in names)
    served = without_normalizers(stacked(names))
    assert_same(served.reset(seed=1)[0], stacked(plain).reset(seed=1)[0])


def test_an_older_run_keeps_its_normalised_inputs_and_gets_the_tasks_own_rewards():
    env = batch(partial(stacked, ["normalize", "normalize rewards"]), reading_version=2)
    assert np.abs(env.reset(0)["observation"]).max() < 10
    assert step(env, env.model.internal_env.unwrapped.answer).reward == 70


def test_a_wrapper_that_relies_on_the_normalised_scale_is_refused():
    with pytest.raises(UsageError, match="TransformObservation relies on the scale"):
        batch(lambda: wrappers.TransformObservation(stacked(["normalize"]), np.tanh, None))


class OwnNormalizer(gymnasium.ObservationWrapper):
    total, seen = 0.0, 0

    def observation(self, observation):
        self.total, self.seen = self.total + observation, self.seen + 1
        return observation - self.total / self.seen


class Noise(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.generator.normal(size=4)


def test_a_users_running_statistics_are_refused_and_noise_is_not(caplog):
    with pytest.raises(UsageError, match="OwnNormalizer scales observations by statistics"):
        batch(lambda: OwnNormalizer(task()))
    batch(lambda: Noise(task()))
    assert "Two resets with one seed gave different observations" in caplog.text
