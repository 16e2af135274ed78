"""The race that `auto` holds where reading a task does not decide."""

import json
from contextlib import closing

import gymnasium
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tf_hrl
from tests.commands import command, weights
from tf_hrl.api.race import Race, rounds_within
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

    flags.append("--gin_file=auto")
    assert command("train", *flags, "--max_steps=10000") == 0
    assert "is already finished" in capsys.readouterr().out
    assert command("train", *flags, "--max_steps=10100") == 0
    assert json.loads(raced.record.read_bytes())["env_steps"] == 8084


@pytest.mark.slow
def test_a_model_races_when_it_first_trains_and_can_be_stopped_meanwhile(monkeypatch):
    with closing(tf_hrl.Model(env=ENV)) as model:
        assert model.env_steps == 0
        monkeypatch.setattr(Race, "on_evaluation", lambda *_: model.stop())
        model.train(10_000, progress_bar=False)
        assert (model.env_steps, model.run.record["preset"]) == (2016, "explore")
        model.train(progress_bar=False)
        assert model.env_steps == 10_016


def test_one_environment_that_is_already_made_is_not_shared_in_a_race(capsys):
    with closing(tf_hrl.Model(env=Lever())):
        assert capsys.readouterr().out.startswith("auto takes the preset explore.")
