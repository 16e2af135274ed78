"""Masks, integer actions, odd keys and left-out entries, through every way to run an export."""

import copy
import enum
from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.serving import hierarchies
from tests.serving.loopback import call, running_server
from tf_hrl.agents import DQNAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.npz import read_npz
from tf_hrl.datasets.reading import fitted
from tf_hrl.envs.making import SecondCopyError
from tf_hrl.graph import BasicRLGraphManager, EnvironmentParameters, TaskParameters
from tf_hrl.report.playback import Playback
from tf_hrl.serving import load_policy
from tf_hrl.serving.evaluation import Recording, evaluate_export, evaluate_graph
from tf_hrl.serving.export import export_policy
from tf_hrl.serving.live import LivePolicy

STEPS = 4
UNIT = spaces.Box(-1, 1, (1,))


class Side(enum.Enum):
    LEFT = 0


class Doors(gymnasium.Env):
    """One action is open at each step, and pays 1. The last mask is empty."""

    action_space = spaces.MultiDiscrete([3, 2], start=[1, 0])

    def __init__(self, source="info"):
        self.source = source
        entries = {"温度": UNIT, "湿度": UNIT, "mission": spaces.Text(5)}
        entries["arms"] = spaces.Dict({Side.LEFT: UNIT})
        entries["pair"] = spaces.Tuple([spaces.Text(5), UNIT])
        if source == "entry":
            entries["action_mask"] = spaces.MultiBinary(5)
        self.observation_space = copy.deepcopy(spaces.Dict(list(entries.items())))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.clock = 0
        return self.observe()

    def step(self, action):
        reward = float(np.array_equal(action, self.open))
        self.clock += 1
        observation, info = self.observe()
        return observation, reward, self.clock == STEPS, False, info

    def observe(self):
        first, second = self.np_random.integers([3, 2])
        self.open = [first + 1, second]
        mask = np.int8([*np.eye(3)[first], *np.eye(2)[second]]) * (self.clock < STEPS)
        observation, info = self.observation_space.sample(), {}
        observation |= {"mission": "go", "pair": ("on", observation["pair"][1])}
        {"entry": observation, "info": info, "nowhere": {}}[self.source]["action_mask"] = mask
        return observation, info


@pytest.fixture(scope="module", params=["info", "entry"])
def doors(request, tmp_path_factory):
    kwargs = {"source": request.param}
    graph = hierarchies.build(Doors, [hierarchies.level(DQNAgent)], kwargs=kwargs)
    folder = tmp_path_factory.mktemp("doors") / "run[1] 100%s *? 実験"
    version = export_policy(graph.policy, folder, tflite=request.param == "info")
    yield SimpleNamespace(
        source=request.param,
        graph=graph,
        version=version,
        policy=load_policy(folder),
        parameters=EnvironmentParameters(Doors, kwargs=kwargs),
    )
    graph.close()


on_info = pytest.mark.parametrize("doors", ["info"], indirect=True)


def inputs_of(policy, mask):
    inputs = policy.description["inputs"]
    arrays = {name: np.zeros([1, *x["shape"][1:]], x["dtype"]) for name, x in inputs.items()}
    return arrays | {policy.mask_name: np.array([mask], inputs[policy.mask_name]["dtype"])}


def test_evaluate_obeys_the_mask(doors):
    assert evaluate_export(doors.version, doors.parameters, episodes=3).return_mean == STEPS


def test_playback_obeys_the_mask(doors):
    with closing(Playback(doors.parameters)) as playback:
        env = playback.env.internal_env = gymnasium.wrappers.RecordEpisodeStatistics(
            playback.env.internal_env
        )
        for actor in (doors.policy, LivePolicy(doors.graph.policy)):
            assert len(list(playback.episode(actor, seed=0))) == STEPS + 1
    assert list(env.return_queue) == [STEPS, STEPS]


def test_the_server_obeys_the_mask_and_refuses_an_empty_one(doors):
    def predict(mask):
        columns = {name: x.tolist() for name, x in inputs_of(doors.policy, mask).items()}
        return call(url + ":predict", {"inputs": columns})

    with running_server(doors.version.parent) as url:
        assert predict([0, 0, 1, 0, 1])[1]["outputs"]["action"] == [[3, 1]]
        status, answer = predict([0, 0, 1, 0, 0])
    problem = f"{doors.policy.mask_name} must allow an action, and allows none in row 0."
    assert (status, answer) == (400, {"error": problem})


@on_info
@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
def test_tflite_obeys_the_mask(doors):
    model = tf.lite.Interpreter(model_content=(doors.version / "policy.tflite").read_bytes())
    step = model.get_signature_runner("serving_default")
    assert step(**inputs_of(doors.policy, [0, 1, 0, 0, 1]))["action"].tolist() == [[2, 1]]


@on_info
def test_load_policy_takes_a_mask_in_any_form_and_explains_a_wrong_one(doors):
    policy, (observation, _) = doors.policy, Doors().reset(seed=0)
    assert policy.description["left_out"] == ["mission", "pair/0"]
    for mask in ([0, 1, 0, 1, 0], (np.int8([0, 1, 0]), np.int8([1, 0])), [[0, 1, 0], [1, 0]]):
        assert policy.act(observation, True, mask).tolist() == [2, 0]
    batch = gymnasium.vector.utils.batch_space(policy.observation_space, 2).sample()
    masks = np.array([[1, 0, 0, 1, 0], [0, 0, 1, 0, 1]])
    assert policy.act(batch, True, masks).tolist() == [[1, 0], [3, 1]]
    for mask, message in [
        (masks[0], "5 flags for each of 2 rows"),
        (masks * [[1], [0]], "allows none in row 1"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.act(batch, True, mask)
    with pytest.raises(UsageError, match="Pass action_mask"):
        policy.act(batch, False)


@on_info
def test_evaluate_refuses_an_environment_without_the_mask(doors):
    with pytest.raises(UsageError, match="the environment gives none"):
        evaluate_export(
            doors.version, EnvironmentParameters(Doors, kwargs={"source": "nowhere"}), 1
        )


class Dial(hierarchies.PlainDrift):
    """It takes integers, and can exist only once."""

    action_space = spaces.Box(-2, 5, (2,), np.int32)
    is_open = False

    def __init__(self):
        super().__init__()
        assert not Dial.is_open
        Dial.is_open = True

    def step(self, action):
        assert self.action_space.contains(np.int32(action))
        assert np.asarray(action).dtype.kind == "i"
        return super().step(action)

    def close(self):
        Dial.is_open = False


def test_integer_actions_on_an_environment_that_exists_once(tmp_path):
    def normalised():
        return gymnasium.wrappers.NormalizeObservation(Dial())

    graph = hierarchies.build(normalised, [hierarchies.level(TD3Agent)], num_envs=1)
    with closing(graph):
        policy = load_policy(export_policy(graph.policy, tmp_path))
        with pytest.raises(SecondCopyError):
            Playback(graph.env_params, beside=graph.collector.env)
    assert policy.description["outputs"]["action"]["dtype"] == "int64"
    assert "NormalizeObservation" in " ".join(policy.description["notes"])
    with closing(Playback.for_drawing(graph.env_params)) as playback:
        assert len(list(playback.episode(policy, seed=0))) > 5
    assert evaluate_export(tmp_path, graph.env_params, episodes=2).metrics["episodes"] == 2


def test_readings_that_float32_loses_reach_the_export_and_a_dataset_whole(tmp_path):
    task = EnvironmentParameters("tests.cases.field_cases:Timestamps-v0")
    graph = BasicRLGraphManager(toys.level("dqn"), task).create_graph(TaskParameters(eager=True))
    policy = load_policy(export_policy(graph.policy, tmp_path))
    assert policy.description["inputs"]["observation"]["dtype"] == "float64"
    recording = Recording(with_observations=True)
    played = evaluate_export(tmp_path, task, 3, recording=recording)
    assert played.episodes == evaluate_graph(graph, 3).episodes
    with (tmp_path / "played.npz").open("wb") as file:
        recording.write(file)
    episodes = read_npz(tmp_path / "played.npz")
    times = episodes.observations["observation"]
    assert policy.act(times[episodes.starts]).tolist() == episodes.actions.tolist()
    centred = fitted(episodes, graph.collector.env).observations["observation"]
    np.testing.assert_allclose(centred - centred[0], times - times[0], atol=1e-4)
    assert 10 < np.ptp(times) <= 60
