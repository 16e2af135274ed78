"""The race that `auto` holds where reading a task does not decide."""

import re
from contextlib import closing

import gymnasium
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tf_hrl
from tests.commands import command, weights
from tf_hrl.agents import DQNAgent
from tf_hrl.api.race import rounds_within
from tf_hrl.core.errors import NonFiniteError
from tf_hrl.runs.folder import RunFolder
from tf_hrl.sweep.verdict import judge_run


class Lever(gymnasium.Env):
    """One lever of 20 pays. `dqn` learns which within a round, before `explore`'s first update."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action == 7), True, False, {}


gymnasium.register("RaceLever-v0", Lever)
ENV = f"{__name__}:RaceLever-v0"


@given(st.integers(0, 10**9), st.integers(1, 3))
def test_the_losers_take_at_most_a_fifth_of_a_run(steps, rivals):
    rounds, length = rounds_within(steps, rivals)
    assert rounds * length * rivals <= steps / 5
    assert (rounds > 0) == (steps >= 10_000 * rivals)


@pytest.mark.slow
def test_the_winner_goes_on_with_the_steps_that_are_left_and_its_config_repeats_it(
    tmp_path, capsys
):
    raced, again = RunFolder(tmp_path / "raced"), RunFolder(tmp_path / "again")
    flags = [f"--env={ENV}", f"--root_dir={raced.root}", "--gin_param=train.report = False"]
    assert command("train", *flags, "--max_steps=10000") == 0
    said = capsys.readouterr().out
    assert "auto races explore, dqn.\nauto takes the preset dqn.\n" in said
    assert "dqn 1), and the others' 2,016 steps count." in said  # 63 steps of 32 environments
    record = raced.read_record()
    assert (record["preset"], record["race_steps"], record["env_steps"]) == ("dqn", 2016, 7984)
    assert judge_run(raced)["env_steps"] == 10_000

    assert command("train", f"--gin_file={raced.config}", f"--root_dir={again.root}") == 0
    assert weights(again.root) == weights(raced.root)

    assert judge_run(again)["env_steps"] == 10_000
    short = [f"--gin_file={raced.config}", f"--root_dir={tmp_path / 'short'}", "--max_steps=2016"]
    assert command("train", *short) == 2
    assert "took 2,016 steps, which leaves it none" in capsys.readouterr().err

    for source in ([], ["--gin_file=auto"]):
        assert command("train", *flags, *source, "--max_steps=10000") == 0
        assert "is already finished" in capsys.readouterr().out
    assert command("train", *flags, "--max_steps=10100") == 0
    assert raced.read_record()["env_steps"] == 8084


class Stopping(tf_hrl.Callback):
    def on_progress(self, model):
        model.stop()


@pytest.mark.slow
def test_a_model_races_when_it_first_trains_and_a_stopped_race_goes_on():
    settings = {"ScheduleParameters.improve_steps": 10_000}
    with closing(tf_hrl.Model(env=ENV, settings=settings)) as model:
        model.train(callbacks=[Stopping()], progress_bar=False)
        assert 0 < model.env_steps < 2000
        assert "preset" not in model.run.record
        model.train(progress_bar=False)
        # The schedule of dqn adds 1,000 steps of heatup.
        assert (model.run.record["preset"], model.env_steps) == ("dqn", 11_000 - 2016)
        assert model.act(0) == 7


@pytest.mark.slow
def test_a_rival_that_fails_drops_out(monkeypatch, caplog):
    def fail(*_):
        raise NonFiniteError("It diverged.")

    monkeypatch.setattr(DQNAgent, "check_compiles", fail)
    with closing(tf_hrl.Model(env=ENV)) as model:
        model.train(10_000, progress_bar=False)
        assert (model.run.record["preset"], model.env_steps) == ("explore", 10_016)
    assert re.search("dqn is left out of the race: .*It diverged", caplog.text)


def test_a_simulator_that_exists_once_is_not_shared_in_a_race(capsys):
    one = Lever()
    for env, settings in ((one, {}), (lambda: one, {"EnvironmentParameters.num_envs": 1})):
        with closing(tf_hrl.Model(env=env, settings=settings)):
            first, second = capsys.readouterr().out.splitlines()
        assert first == "auto takes the preset explore."
        assert second.endswith("not race dqn, as there is only one copy of the environment.")
