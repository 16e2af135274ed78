"""Awkward readings are learnt, and the export earns the task's best return in a plain loop."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from tests.cases.field_cases import Sensors
from tf_hrl import Model, load
from tf_hrl.envs import without_normalizers
from tf_hrl.serving import load_policy


def normalised():
    """CleanRL's stack, on readings that its clip would flatten."""
    env = wrappers.NormalizeObservation(wrappers.TimeLimit(Sensors(zero=500.0, unit=50.0), 10))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -0.5, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        *(f"tests.cases.field_cases:{x}-v0" for x in ("Timestamps", "JobQueue", "RangeFinder")),
        normalised,
    ],
)
def test_stock_ppo_and_its_export_get_the_best_return(env, tmp_path):
    with closing(Model("ppo", env=env, seed=100)) as model:
        model.train(10_000)
        assert model.evaluate(10).metrics["return_mean"] == 10
        policy = load_policy(model.export(tmp_path / "policy"))
    plain = normalised() if env is normalised else gymnasium.make(env)
    plain, total = without_normalizers(plain), 0
    observation, _ = plain.reset(seed=1)
    for step in range(10):
        observation, reward, *_ = plain.step(policy.act(observation, is_first=step == 0))
        total += reward
    assert total == 10


@pytest.mark.slow
def test_a_stored_run_keeps_its_origin_when_the_clock_has_moved_on(tmp_path, monkeypatch):
    def start_clock_at(zero):
        spec = EnvSpec("Clock-v0", Sensors, max_episode_steps=10)
        spec.kwargs = {"zero": zero, "unit": 60.0, "dtype": "float64"}
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    start_clock_at(1.7e9)
    with closing(Model("ppo", env="Clock-v0")) as model:
        model.save(tmp_path / "run")
        origin = model.graph.collector.env.origins["observation"]
    start_clock_at(1.7e9 + 600)
    with closing(load(tmp_path / "run")) as model:
        np.testing.assert_array_equal(model.graph.collector.env.origins["observation"], origin)
