"""Simulators in other processes."""

import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import psutil
import pytest
import tensorflow as tf

from tests import commands, toys
from tests.envs.simulators import Cliff, Exclusive, Fragile, Wheel
from tests.envs.stepping import assert_same, batch, play, step
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.envs.factory import SecondCopyError
from tf_hrl.envs.host.processes import ProcessGroup
from tf_hrl.envs.making import Recipe
from tf_hrl.graph import EnvironmentEpisodes

pytestmark = pytest.mark.skipif(os.name != "posix", reason="processes need POSIX")


def test_steps_resets_replays_and_loans_are_those_of_one_process(monkeypatch):
    name = "OnlyInThisProcess-v0"
    registration = gymnasium.envs.registration.EnvSpec(name, lambda: Wheel("method", length=4))
    monkeypatch.setitem(gymnasium.registry, name, registration)

    def history(processes):
        with closing(batch(lambda: gymnasium.make(name), 3, processes=processes)) as env:
            first = step(env, env.reset(0)["action_mask"].numpy().argmax(1), reset_env=[0, 1, 0])
            steps, record = play(env, first.next_observation, 5), env.get_record()
            borrowed = env.borrow()
            steps += play(borrowed, borrowed.reset(1), 5)
            assert env.replay(record) is None
            return steps, play(env, record, 5), env.declared("mask")(), env.declared("absent", 8)

    assert_same(history(processes=2), history(processes=1))


def test_goal_terms_and_logged_numbers_are_those_of_one_process():
    def history(processes):
        with closing(batch(Cliff, 2, processes=processes, log_info=["damage"])) as env:
            env.track_goal_terms()
            env.reset(0)
            taken, goals = step(env, [[1], [3]]), tf.zeros([2, 1])
            return taken, env.compute_reward(goals, goals, taken.goal_terms.info)

    assert_same(history(processes=2), history(processes=1))


def test_a_process_has_no_tensorflow_outlasts_ctrl_c_and_errors_and_reports_its_death():
    with closing(batch("tests.envs.simulators:Fragile-v0", 2, processes=2)) as env:
        env.reset(0)
        assert not env.declared("has_tensorflow")
        first = env.declared("process")
        os.kill(first, signal.SIGINT)
        os.kill(first, signal.SIGTERM)
        with pytest.raises(UserEnvironmentError, match="no such gear") as raised:
            step(env, [1, 0])
        shown = "".join(traceback.format_exception(raised.value.__cause__))
        assert 'raise KeyError("no such gear")' in shown
        assert step(env, 0).reward.tolist() == [1, 1]
        with pytest.raises(UsageError, match="environment 1 exited with status 7.*resumes"):
            step(env, [0, 2])
    assert not psutil.pid_exists(first)


def test_a_process_that_hangs_is_ended_but_has_longer_to_start(monkeypatch):
    ProcessGroup(Recipe(Fragile, {}, None, 2), 1, 1, timeout=0.001).close()
    with closing(batch(Fragile, processes=2)) as env:
        env.reset(0)
        process = env.declared("process")
        env.simulators._children[0]._timeout = 0.1  # Earlier answers may be slow on a busy machine.
        with pytest.raises(UsageError, match="environment 0 hung.*process_timeout"):
            step(env, 3)
        assert not psutil.pid_exists(process)
    monkeypatch.setattr("tf_hrl.envs.host.processes._SECONDS_TO_START", 0)
    with pytest.raises(UsageError, match="no answer for 0.001 s"):
        batch(Fragile, processes=2, process_timeout=0.001)


@pytest.mark.slow
def test_a_run_whose_process_died_says_so_once_and_resumes_to_the_same_weights(
    tmp_path, capsys, monkeypatch
):
    fuse, config = tmp_path / "fuse", tmp_path / "doomed.gin"
    config.write_text(
        """
train.graph_manager = @BasicRLGraphManager()
train.report = False
EnvironmentParameters.env = 'tests.envs.simulators:Doomed-v0'
EnvironmentParameters.num_envs = 2
EnvironmentParameters.processes = 2
AgentParameters.agent = @DQNAgent
AgentParameters.memory_size = 100
AgentParameters.updates_per_step = 0.25
DQNAgent.hidden_sizes = [4]
ScheduleParameters.heatup_steps = 4
ScheduleParameters.improve_steps = 12
ScheduleParameters.steps_between_evaluation_periods = 4
ScheduleParameters.evaluation_steps = 0
"""
    )

    def train(name):
        flags = "--gin_file", config, "--root_dir", tmp_path / name, "--eager"
        return commands.command("train", *flags), capsys.readouterr()

    fuse.touch()
    monkeypatch.setenv("FUSE", str(fuse))
    status, said = train("broken")
    assert status == 2
    [line] = said.err.splitlines()
    assert "exited with status 7" in line
    status, said = train("broken")
    assert status == 0
    assert "Resuming from the checkpoint" in said.out
    assert train("whole")[0] == 0
    assert commands.weights(tmp_path / "broken") == commands.weights(tmp_path / "whole")


PARENT = """
import numpy as np
from tests.envs.simulators import Fragile
from tf_hrl.envs.host.processes import ProcessGroup
from tf_hrl.envs.host.simulators import Reading, WrapperGroup
from tf_hrl.envs.making import Recipe

group = ProcessGroup(Recipe(Fragile, {}, None, 2), 1, 1, 600)
group.on_all(WrapperGroup.read_as, Reading())
group.step(np.array([0]), np.array([3]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it ends when its step returns")
def test_a_process_does_not_outlive_a_killed_parent_even_while_it_hangs():
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, cwd=root) as run:
        assert run.stdout.readline() == b"hanging\n"
        run.kill()
        assert run.communicate(timeout=60)[0] == b""  # The child holds that pipe while it lives.


def test_an_exclusive_simulator_is_explained_and_closed(tmp_path):
    with pytest.raises(SecondCopyError, match="FileExistsError.*set num_envs to 1"):
        batch(partial(Exclusive, tmp_path / "lock"), 2, processes=2)
    assert not (tmp_path / "lock").exists()


def test_a_factory_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to another process.*lock"):
        batch(lambda: lock, processes=2)


def test_a_tensor_task_stays_in_the_training_program(caplog):
    env = batch("tf_hrl/DeepSea-v0", processes=2)
    assert env.in_graph
    assert "processes has no effect" in caplog.text


def test_training_and_evaluation_give_the_same_bits_as_in_one_process():
    def run(processes):
        options = {"num_envs": 2, "max_frames": 5, "processes": processes}
        graph = toys.build(toys.scripted_levels([]), "Pendulum-v1", eager=False, **options)
        with closing(graph):
            graph.train_and_act(24)
            return graph.get_state(), graph.evaluate(EnvironmentEpisodes(2))

    (state, line), (other_state, other_line) = run(1), run(2)
    assert not toys.changed(state, other_state)
    assert line == other_line
