"""A hierarchy gives evaluation's actions however it is run."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.serving import hierarchies
from tests.serving.hierarchies import ROWS, STEPS
from tests.serving.loopback import call, running_server
from tf_hrl.core.spaces import join
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy

KINDS = ["two_levels", "three_levels", "stacked_frames", "skills"]


def make_case(kind, root):
    logs = []
    graph = hierarchies.build(*getattr(hierarchies, kind)(), eval_kwargs={"logs": logs})
    hierarchies.scramble(graph)
    return SimpleNamespace(
        root=root,
        policy=graph.policy,
        recording=hierarchies.record_evaluation(graph, logs),
        version=export_policy(graph.policy, root / "policy", tflite=True),
    )


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    made = {}

    def get(kind):
        if kind not in made:
            made[kind] = make_case(kind, tmp_path_factory.mktemp(kind))
        return made[kind]

    return get


@pytest.fixture(params=KINDS)
def case(request, cases):
    return cases(request.param)


def agrees(case, actions):
    space, expected = case.policy.action_space, case.recording.actions
    assert np.shape(actions) == expected.shape == (STEPS, ROWS, *space.shape)
    tolerance = 1e-4 * (space.high - space.low) if isinstance(space, spaces.Box) else 0
    return np.all(np.abs(actions - expected) <= tolerance)


def play(case, step, state):
    """The actions of `step(inputs) -> outputs`, which carries its own state."""
    actions = []
    for inputs in case.recording.inputs():
        outputs = step(inputs | {"state": state})
        state = outputs["state"]
        actions.append(outputs["action"])
    return np.array(actions)


def play_loaded(case, is_first):
    policy, space = load_policy(case.root), case.policy.observation_space
    steps = zip(case.recording.inputs(), is_first, strict=True)
    return np.array([policy.act(join(space, inputs), flags) for inputs, flags in steps])


def test_the_recording_would_show_a_fault(case):
    starts, actions = case.recording.is_first, case.recording.actions
    assert (starts.sum(axis=0) >= 3).all()
    assert (starts.any(axis=1) & ~starts.all(axis=1)).any()
    assert not agrees(case, np.roll(actions, 1, axis=0))
    assert not agrees(case, play_loaded(case, np.ones_like(starts)))
    assert not agrees(case, play_loaded(case, np.zeros_like(starts)))


def test_load_policy(case):
    assert agrees(case, play_loaded(case, case.recording.is_first))


def test_over_http(case):
    def step(inputs):
        columns = {name: np.asarray(value).tolist() for name, value in inputs.items()}
        return call(url + ":predict", {"inputs": columns})[1]["outputs"]

    with running_server(case.version.parent) as url:
        _, start = call(url + ":predict", {"signature_name": "initial_state", "inputs": ROWS})
        assert agrees(case, play(case, step, start["outputs"]))


def test_in_a_session(case):
    def run(name, inputs):
        signature = meta_graph.signature_def[name]
        fetches = {key: info.name for key, info in signature.outputs.items()}
        return session.run(fetches, {signature.inputs[key].name: x for key, x in inputs.items()})

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(case.version))
        # A row that starts an episode ignores its state, whatever that holds.
        state = run("initial_state", {"batch_size": ROWS})["state"] + np.nan
        assert agrees(case, play(case, lambda inputs: run("serving_default", inputs), state))
    assert b"_XlaMustCompile" not in meta_graph.SerializeToString()


@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
def test_in_tflite(case):
    interpreter = tf.lite.Interpreter(str(case.version / "policy.tflite"))
    start, step = map(interpreter.get_signature_runner, ("initial_state", "serving_default"))
    state = start(batch_size=np.array(ROWS, np.int32))["state"]
    assert agrees(case, play(case, lambda inputs: step(**inputs), state))
    assert b"Flex" not in (case.version / "policy.tflite").read_bytes()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="tf-agents needs Python 3.11")
def test_under_a_tf_agents_driver(case):
    from tests.tfagents.playback import drive_recording

    assert agrees(case, drive_recording(case.root, case.recording))


@pytest.mark.slow
def test_in_a_process_with_only_tensorflow_where_the_loader_adds_no_training_code(cases):
    played = [cases(kind) for kind in KINDS]
    for case in played:
        recording = case.recording
        np.savez(case.root / "inputs.npz", is_first=recording.is_first, **recording.observations)
    command = [sys.executable, "-m", "tests.serving.bare_client", *(case.root for case in played)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    for case in played:
        assert agrees(case, np.load(case.root / "actions.npy"))
    assert result.stdout.split() == ["core", "envs", "serving"]


def test_directives_are_absolute_and_last_for_a_run(cases):
    policy = load_policy(cases("two_levels").root)
    targets = []
    for x in range(4):
        position = np.float32([7 + x / 2, -7])
        policy.act(
            dict.fromkeys(["observation", "achieved_goal", "desired_goal"], position), x == 0
        )
        targets.append(policy.directives["directive_1"].tolist())
    assert np.abs(np.subtract(targets[0], [7, -7])).max() <= 3
    assert targets[0] == targets[1] == targets[2] != targets[3]
