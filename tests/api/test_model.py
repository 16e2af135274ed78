"""`Model` and `load`. That they agree with the command when compiled is in test_resume.py."""

import json
import logging
import os
import pickle
import random
import shutil
import signal
import statistics
import subprocess
import sys

import gin
import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_hrl
from tests.api.tiny import SETTINGS, bits, lines, tiny, weights_of
from tests.commands import command, files, metrics, weights
from tests.release import kept
from tf_hrl.core.errors import UsageError
from tf_hrl.serving import load_policy

NO_UPDATES = {"AgentParameters.updates_per_step": 0}  # where learning is not the subject


class At(tf_hrl.Callback):
    """Calls `action(model)` at the training line of one step."""

    def __init__(self, env_steps, action):
        self.env_steps, self.action = env_steps, action

    def on_metrics(self, model, line):
        if (line["phase"], line["env_steps"]) == ("train", self.env_steps):
            self.action(model)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model after 11 steps on Pendulum, and the folder that it is saved in."""
    model, root = tiny(), tmp_path_factory.mktemp("model") / "run"
    model.train(11)
    model.save(root)
    return model, root


def test_train_save_load_train_is_one_command_on_a_tensor_task(tmp_path):
    """Neither 7 nor 7 + 10 is a multiple of the 3 environments, or of any period."""
    more = {"EnvironmentParameters.num_envs": 3, "ScheduleParameters.heatup_steps": 3}
    more |= {"ScheduleParameters.steps_between_evaluation_periods": 9}
    model = tiny("tf_hrl/PointMaze-v0", more, seed=3)
    model.train(7)
    model.save(tmp_path / "a")
    before, loaded = files(tmp_path / "a"), tf_hrl.load(tmp_path / "a")
    assert loaded.metrics == model.metrics
    for each in (model, loaded):
        each.train(10)
    assert (model.env_steps, bits(loaded), files(tmp_path / "a")) == (18, bits(model), before)

    flags = [f"--gin_param={key} = {value!r}" for key, value in (SETTINGS | more).items()]
    flags += ["--env", "tf_hrl/PointMaze-v0", "--seed", 3, "--max_steps", 17]
    assert command("train", "--gin_file", "td3", "--root_dir", tmp_path / "b", *flags) == 0
    assert weights(tmp_path / "b") == weights_of(loaded)
    assert metrics(tmp_path / "b") == lines(loaded) == lines(model)
    assert max(line["levels"][0].get("updates", 0) for line in lines(model)) == 3


def test_a_saved_model_is_a_finished_run_for_the_commands(trained, capsys):
    model, root = trained
    assert command("train", "--root_dir", root) == 0
    assert "already finished, at step 11" in capsys.readouterr().out
    assert metrics(root) == lines(model)

    flags = ["--root_dir", root, "--episodes", 2, "--seed", 5, "--per_episode"]
    assert command("evaluate", *flags, "--checkpoint", 11, "--env_kwarg", "g = 3") == 0
    *episodes, _ = map(json.loads, capsys.readouterr().out.splitlines()[-3:])
    same = model.evaluate(2, seed=5, checkpoint=11, env_kwargs={"g": 3}).episodes
    assert episodes == [x | {"return": pytest.approx(x["return"], 1e-5)} for x in same]


def test_each_episode_of_an_evaluation_is_replayed_by_its_seed_and_act(trained):
    model, _ = trained
    before = bits(model)
    played = model.evaluate(27, env_kwargs={"g": 3.0})  # more than the 25 that play at once
    assert len({episode["seed"] for episode in played.episodes}) == 27
    env = gymnasium.make("Pendulum-v1", g=3.0)
    for episode in played.episodes[::13]:
        (observation, _), total = env.reset(seed=episode["seed"]), 0
        for step in range(episode["length"]):
            observation, reward, *_ = env.step(model.act(observation, is_first=step == 0))
            total += reward
        assert (episode["return"], episode["success"]) == (pytest.approx(total, 1e-4), None)
    returns = [episode["return"] for episode in played.episodes]
    assert played.return_mean == pytest.approx(statistics.mean(returns))
    assert played.return_std == pytest.approx(np.std(returns, ddof=1))
    assert f"standard error {played.return_std / 27**0.5:.2g}" in str(played)
    assert bits(model) == before


def test_act_evaluate_export_and_save_take_the_same_weights(trained, tmp_path):
    model, root = trained
    batch = np.float32([[1, 0, 0.5], [0, 1, -2]])
    before, actions = bits(model), []
    for which in (None, "last", "best"):
        actions.append(model.act(batch, is_first=True, checkpoint=which))
        path = model.export(tmp_path / "policy", checkpoint=which) if which else root
        np.testing.assert_allclose(load_policy(path).act(batch), actions[-1], atol=1e-6)
    assert actions[0].tolist() == actions[2].tolist() != actions[1].tolist()
    assert bits(model) == before
    best = json.loads((root / "run.json").read_text())["exported"]["env_steps"]
    assert best < 11
    figures = [model.evaluate(1, checkpoint=x).return_mean for x in ("best", "last", 11)]
    assert figures[0] != figures[1] == figures[2]
    by_default = model.evaluate(1)
    assert by_default.return_mean == figures[0]
    assert str(by_default).endswith(f"with the best weights (step {best})")
    fresh = json.loads((root / "run.json").read_text())["fresh_evaluation"]
    assert fresh["return_mean"] == figures[0]


def test_ctrl_c_a_stop_and_an_evaluation_leave_no_trace(trained):
    model = tiny()
    interrupt = At(4, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.train(11, callbacks=[interrupt])
    assert model.env_steps == 4
    model.train(callbacks=[At(8, tf_hrl.Model.stop), At(8, lambda x: x.evaluate(1))])
    assert model.env_steps == 8
    model.train()
    assert (bits(model), lines(model)) == (bits(trained[0]), lines(trained[0]))


def test_an_instance_is_trained_on_itself_and_its_owner_may_use_it_between_calls():
    class Owned(gymnasium.Wrapper):
        def close(self):
            raise AssertionError("It is not the model's to close.")

    envs = [Owned(gymnasium.make("Pendulum-v1")) for _ in range(2)]
    whole, broken = (tiny(x, NO_UPDATES) for x in envs)
    whole.train(8)
    broken.train(7)
    envs[1].reset(seed=99)
    broken.evaluate(1, env=envs[1])
    broken.train(1)
    assert (bits(broken), lines(broken)) == (bits(whole), lines(whole))
    assert envs[0].unwrapped.state is not None
    broken.close()
    with pytest.raises(UsageError, match="closed"):
        broken.train(1)


def test_models_share_a_process_and_leave_it_as_it_was(tmp_path, monkeypatch):
    @gin.configurable
    def model_noise(scale=0.0):
        return scale * (np.random.rand() + random.random())  # noqa: NPY002

    def noisy():
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("Pendulum-v1"), lambda _: model_noise()
        )

    def process_state():
        root = logging.getLogger()
        return [
            *(dict(os.environ), list(sys.path), dict(gin.config._CONFIG)),
            *(signal.getsignal(signal.SIGINT), list(root.handlers), root.level),
            *(random.getstate(), np.random.get_state()[1].tolist()),  # noqa: NPY002
            *(tf.compat.v1.get_seed(1), keras.src.utils.rng_utils.get_random_seed()),
        ]

    def build(scale):
        more = {"model_noise.scale": scale, "TaskParameters.device": "cpu"}
        return tiny(noisy, NO_UPDATES | more)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gin.config, "_CONFIG", {})
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(model_noise, "__module__", "__main__")
    keras.utils.set_random_seed(42)
    before = process_state()
    alone, first, other = build(1.0), build(1.0), build(0.0)
    alone.train(4)
    for model in (first, other, first):
        model.train(2)
    assert list(tmp_path.iterdir()) == []
    other.export("policy")
    assert process_state() == before
    assert bits(first) == bits(alone)
    assert first.metrics[-1]["return_mean"] > other.metrics[-1]["return_mean"] == 0


def test_a_folder_is_written_while_training_and_another_run_in_it_is_never_lost(tmp_path):
    class Checkpoints(tf_hrl.Callback):
        def on_checkpoint(self, model, path):
            seen.append((model.env_steps, path.name, path.exists()))

    root, seen, first, second = tmp_path / "run", [], tiny(), tiny(seed=1)
    for _ in range(2):
        first.train(1, root_dir=root, callbacks=[Checkpoints(), At(2, tf_hrl.Model.stop)])
    assert seen[-1] == (2, "step_000000000002.npz", True)
    assert (metrics(root), (root / "replaced").exists()) == (lines(first), False)

    with pytest.raises(UsageError, match="holds another run"):
        second.train(1, root_dir=root)
    second.save(root)
    assert bits(tf_hrl.load(root)) == bits(second)
    assert bits(tf_hrl.load(root / "replaced/1")) == bits(first)
    with pytest.raises(UsageError, match="holds another run"):
        first.train(1, root_dir=root)


def test_a_run_of_the_release_is_loaded_and_saved_whole_with_its_behaviour(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(kept.DATA)
    root = kept.copy_of("sac_hindsight", tmp_path)
    before, model = (
        (weights(root), weights(root, "best"), metrics(root)),
        tf_hrl.load(root, trust=True),
    )
    model.save(root)
    assert before[0].items() <= weights(root).items()
    assert before[1].items() <= weights(root, "best").items()
    assert metrics(root) == before[2]
    assert "reading_version = 1" in (root / "config.gin").read_text()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda model, _: model.train(0), "steps must be a whole number of at least 1"),
        (lambda model, _: model.train(1, callbacks=[At]), "an instance of a subclass"),
        (lambda model, _: model.evaluate("all"), "episodes must be a whole number"),
        (lambda model, _: model.evaluate(checkpoint=5), "Choose from best, last, 11"),
        (lambda model, _: model.evaluate(env="CartPole-v1"), "Evaluation needs those of training"),
        (lambda model, _: model.evaluate(env_kwargs={"gee": 1}), "unexpected keyword argument"),
        (lambda model, _: model.act([1.0, 2.0]), r"must have the shape \[3\]"),
        (lambda model, root: model.save(root.parent), "Choose a new or empty"),
        (lambda model, _: pickle.dumps(model), "Use its save"),
        (lambda _, root: tf_hrl.Model(root), "Open it with tf_hrl.load"),
        (lambda _, root: tf_hrl.load(root / "x"), "no such folder"),
        (lambda _, root: tf_hrl.load(root, "CartPole-v1"), "'Pendulum-v1' in the run"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(trained, mistake, advice):
    before = bits(trained[0]), files(trained[1].parent)
    with pytest.raises(UsageError, match=advice):
        mistake(*trained)
    assert (bits(trained[0]), files(trained[1].parent)) == before


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, tf_hrl; print('Model' in dir(tf_hrl), {'numpy', 'gin'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "True set()\n"


def test_a_fine_tuned_model_outlives_its_source_and_its_run_repeats_without_it(trained, tmp_path):
    source, tuned = shutil.copytree(trained[1], tmp_path / "source"), tmp_path / "tuned"
    model = tf_hrl.Model(init_from=source, settings=NO_UPDATES)
    shutil.rmtree(source)
    model.train(2)
    model.save(tuned)
    again = f"--gin_file={tuned / 'config.gin'}", f"--root_dir={tmp_path / 'again'}"
    assert command("train", *again, "--eager") == 0


def test_a_range_that_is_bound_for_one_level_does_not_cost_another_its_inherited_one(tmp_path):
    levels = [f"level_{index}/AgentParameters" for index in range(3)]
    (tmp_path / "three.gin").write_text(
        "include 'hiro'\nTaskParameters.eager = True\nScheduleParameters.evaluation_steps = 0\n"
        f"HRLGraphManager.agents_params = [{', '.join(f'@{x}()' for x in levels)}]\n"
        "HRLGraphManager.consecutive_steps_to_run_each_level = [1, 2, 2]\n"
        "level_2/AgentParameters.in_action_space = @GoalSpace()\n"
        "level_1/GoalSpace.low = -1\nlevel_1/GoalSpace.high = 1\n"
    )

    def lowest(seed, **options):
        model = tf_hrl.Model(tmp_path / "three.gin", seed=seed, **options)
        if not seed:
            model.save(tmp_path / "source")
        model_range = list(model.graph.levels[2].in_action_space.low)
        model.close()
        return model_range

    assert lowest(0) == lowest(1, init_from=tmp_path / "source") != lowest(1)
