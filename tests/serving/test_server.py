import http.client
import json
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.release.kept import copy_of, expected_arrays
from tests.serving.loopback import call, running_server, wait_until
from tests.serving.toy import Counter, Tagged, columns, row
from tf_hrl.core.errors import UsageError
from tf_hrl.serving.catalog import Catalog
from tf_hrl.serving.export import export_policy

POSITION, DOOR, IMAGE = "observation_arm_position", "observation_extras_0", "observation_extras_1"


@pytest.fixture(scope="module")
def url(toy_run):
    with running_server(toy_run / "policy", max_batch_size=4, max_request_bytes=50_000) as address:
        yield address


def action(url):
    status, answer = call(url + ":predict", {"instances": [row()]})
    assert status == 200, answer
    return answer["predictions"][0]["action"]


def states(url):
    return {entry["version"]: entry["state"] for entry in call(url)[1]["model_version_status"]}


def test_the_server_listens_on_loopback(url):
    assert urlsplit(url).hostname == "127.0.0.1"


def test_predict_in_row_form(url):
    body = {"signature_name": "serving_default", "instances": [row(), row(is_first=True)]}
    predictions = [
        {"action": [12, 14], "state": [5], "directive_1": 4},
        {"action": [12, 14], "state": [1], "directive_1": 0},
    ]
    assert call(url + ":predict", body) == (200, {"predictions": predictions})


def test_predict_in_column_form(url):
    body = {"inputs": columns(2, is_first=[False, True])}
    outputs = {"action": [[12, 14], [12, 14]], "state": [[5], [1]], "directive_1": [4, 0]}
    assert call(url + ":predict", body) == (200, {"outputs": outputs})


@pytest.mark.parametrize("inputs", [2, {"batch_size": 2}])
def test_the_only_input_or_output_needs_no_name(url, inputs):
    body = {"signature_name": "initial_state", "inputs": inputs}
    assert call(url + ":predict", body) == (200, {"outputs": [[0], [0]]})


def test_a_request_may_name_its_version(url):
    assert action(url + "/versions/1") == [13, 16]
    assert action(url + "/versions/2") == [12, 14]


def test_model_status(url):
    fine = {"error_code": "OK", "error_message": ""}
    entry = {"version": "1", "state": "AVAILABLE", "status": fine}
    assert call(url + "/versions/1") == (200, {"model_version_status": [entry]})
    assert states(url) == {"2": "AVAILABLE", "1": "AVAILABLE"}


@pytest.mark.parametrize(("path", "version"), [("/metadata", "2"), ("/versions/1/metadata", "1")])
def test_metadata(url, path, version):
    _, answer = call(url + path)
    assert answer["model_spec"] == {"name": "policy", "signature_name": "", "version": version}
    signatures = answer["metadata"]["signature_def"]["signature_def"]
    assert set(signatures) == {"serving_default", "initial_state"}
    assert signatures["serving_default"]["method_name"] == "tensorflow/serving/predict"
    assert signatures["serving_default"]["inputs"]["state"] == {
        "dtype": "DT_FLOAT",
        "tensor_shape": {
            "dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}],
            "unknown_rank": False,
        },
        "name": "serving_default_state:0",
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("2:predict", {}, 404, "Servable not found for request: Latest(policy2)"),
        ("/versions/7:predict", {}, 404, "Servable not found for request: Specific(policy, 7)"),
        ("/versions/0", None, 404, "Servable not found for request: Specific(policy, 0)"),
        (":predict", None, 400, "Malformed request: GET /v1/models/policy:predict"),
        (":classify", {}, 400, "Malformed request: POST /v1/models/policy:classify"),
    ],
)
def test_wrong_urls(url, path, body, status, message):
    assert call(url + path, body) == (status, {"error": message})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"inputs": \xff}', "not valid JSON"),
        pytest.param(b"[" * 40_000, "not valid JSON", id="deep"),
        pytest.param(json.dumps({"inputs": columns()}).encode("utf-16"), "UTF-8", id="UTF-16"),
        pytest.param(json.dumps({"inputs": columns()}).encode("utf-8-sig"), "UTF-8", id="BOM"),
        ({"instances": [row(**{DOOR: 1.0})]}, "written as 1 and not as 1.0"),
        ({"instances": [row(**{DOOR: True})]}, "not true or false"),
        ({"instances": [row(**{POSITION: [1.5, True]})]}, "not true or false"),
        ([1], "must be a JSON object"),
        ({}, "either 'instances' or 'inputs'"),
        ({"instances": [row()], "inputs": columns()}, "not both"),
        ({"signature_name": "other", "inputs": columns()}, "'signature_name'"),
        ({"signature_name": [], "inputs": columns()}, "'signature_name'"),
        ({"instances": []}, "'instances' must be a list"),
        ({"instances": [row(), 1]}, "instances[1] must be an object"),
        ({"instances": [{"state": [0]}]}, "instances[0]: The input 'is_first' is missing"),
        ({"instances": [row(reward=1)]}, "no input 'reward'"),
        ({"instances": [row(), row(state=[1, 2])]}, "'state' must have the shape [batch, 1]"),
        ({"instances": [row()] * 5}, "5 rows, above the limit of 4"),
        ({"inputs": [1]}, "'inputs' must be an object"),
        ({"inputs": columns(5)}, "5 rows, above the limit of 4"),
        ({"inputs": columns(0)}, "'is_first' must have the shape [batch], not [0]"),
        ({"inputs": columns(state=[0])}, "'state' must have the shape [batch, 1], not [1]"),
        ({"inputs": columns(state=[[0], [0]])}, "'state' has 2"),
        ({"inputs": columns(state=[[float("nan")]])}, "'state' holds a value that is not finite"),
        ({"inputs": columns(state=[[1e39]])}, "'state' holds a value that is not finite"),
        ({"inputs": columns(state=[["1"]])}, "'state' must hold only numbers"),
        ({"inputs": columns(state=[[[0], [0]], [[0, 0], 0]])}, "not uneven"),
        ({"inputs": columns(state=[[[0], [0]], [[0, 0], [0, 0]]])}, "not uneven"),
        ({"inputs": columns(state=json.loads("[" * 99 + "]" * 99))}, "too deeply nested"),
        ({"inputs": columns(state=[[None]])}, "'state' must hold only numbers"),
        ({"inputs": columns(is_first=[1])}, "'is_first' must hold only true and false"),
        ({"instances": [row(**{DOOR: 0.5})]}, f"'{DOOR}' must hold whole numbers"),
        ({"instances": [row(**{DOOR: 3})]}, DOOR),
        ({"instances": [row(**{IMAGE: [[0, 256]]})]}, "whole numbers from 0 to 255"),
        ({"instances": [row(**{POSITION: [3e38, 0]})]}, "output 'action' not finite"),
        ({"signature_name": "initial_state", "inputs": 10**9}, "'batch_size' must be from 1"),
        ({"signature_name": "initial_state", "inputs": -1}, "'batch_size' must be from 1"),
        ({"signature_name": "initial_state", "inputs": [1]}, "'batch_size' must be one number"),
        ({"signature_name": "initial_state", "instances": [1]}, "send it under 'inputs'"),
    ],
)
def test_a_bad_request_names_the_field_and_the_server_lives_on(url, body, message):
    status, answer = call(url + ":predict", body)
    assert (status, list(answer)) == (400, ["error"])
    assert message in answer["error"]
    assert action(url) == [12, 14]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(name=st.sampled_from(sorted(row())), value=json_values)
def test_no_value_causes_a_server_error(url, name, value):
    for body in ({"instances": [row(**{name: value})]}, {"inputs": columns(**{name: value})}):
        status, answer = call(url + ":predict", body)
        assert status == 200 or (status == 400 and name in answer["error"])


@pytest.mark.parametrize("body", [b" " * 5_000_000, [b" " * 30_000] * 2], ids=["whole", "chunked"])
def test_a_large_body_gets_413(url, body):
    status, answer = call(url + ":predict", iter(body) if isinstance(body, list) else body)
    assert (status, answer) == (413, {"error": "The body is above the limit of 50000 bytes."})


def test_a_large_body_is_refused_before_it_is_sent(url):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    connection.request("POST", address.path + ":predict", headers={"Content-Length": str(10**10)})
    with connection.getresponse() as response:
        assert response.status == 413
        assert "limit" in json.load(response)["error"]
    connection.close()


def test_a_wrongly_encoded_body_gets_400(url):
    assert call(url + ":predict", b"not gzip", {"Content-Encoding": "gzip"})[0] == 400


@pytest.mark.parametrize("name", ["hdqn", "hiro_stacked_frames"])
def test_an_export_of_the_release_is_served_with_its_recorded_actions(name, tmp_path):
    inputs, recorded = expected_arrays(name, "inputs"), expected_arrays(name, "outputs")
    with running_server(copy_of(name, tmp_path) / "policy") as url:
        start = {"signature_name": "initial_state", "inputs": len(inputs["is_first"][0])}
        state = call(url + ":predict", start)[1]["outputs"]
        for step, action in enumerate(recorded["action"]):
            given = {key: x[step].tolist() for key, x in inputs.items()} | {"state": state}
            outputs = call(url + ":predict", {"inputs": given})[1]["outputs"]
            state = outputs["state"]
            np.testing.assert_allclose(outputs["action"], action, 1e-4, 1e-4)


def test_health_metrics_and_the_log_of_refusals(policy_dir, caplog):
    (policy_dir / "2").mkdir()
    with running_server(policy_dir) as url:
        assert call(urljoin(url, "/healthz")) == (200, {"status": "ok", "version": "1"})
        caplog.clear()
        assert action(url) == action(url)
        call(url + ":predict", {})
        call(urljoin(url, "/two%0Alines"))
        with urlopen(urljoin(url, "/monitoring/prometheus/metrics")) as response:
            families = text_string_to_metric_families(response.read().decode())
    values = {(x.name, *x.labels.values()): x.value for each in families for x in each.samples}
    expected = {
        ("tf_hrl_requests_total", "predict", "200"): 2,
        ("tf_hrl_requests_total", "predict", "400"): 1,
        ("tf_hrl_requests_total", "unknown", "400"): 1,
        ("tf_hrl_request_seconds_count", "predict"): 3,
        ("tf_hrl_version_available", "1"): 1,
        ("tf_hrl_version_available", "2"): 0,
    }
    assert expected.items() <= values.items()
    assert caplog.messages == [
        "Refused POST /v1/models/policy:predict from 127.0.0.1 with 400: The request needs "
        "either 'instances' or 'inputs', and not both.",
        r"Refused GET /two\nlines from 127.0.0.1 with 400: Malformed request: GET /two\nlines",
    ]


@pytest.mark.parametrize("kept", [None, 0, 0.5], ids=["missing", "empty", "half"])
@pytest.mark.parametrize("file", ["saved_model.pb", "variables.index", "*.data-*", "policy.json"])
def test_a_half_copied_version_gets_one_line_with_the_reason(policy_dir, caplog, file, kept):
    (path,) = shutil.copytree(policy_dir / "1", policy_dir / "2").rglob(file)
    data = path.read_bytes()
    path.unlink() if kept is None else path.write_bytes(data[: int(len(data) * kept)])
    catalog = Catalog(policy_dir, keep=1)
    catalog.refresh()
    (line,) = caplog.messages
    assert list(catalog.models()) == [1]
    assert re.fullmatch(
        f"Skipped version 2.*{path.relative_to(policy_dir).parts[1]}.*damaged.*", line
    )


def test_no_request_is_lost_while_versions_change(policy_dir):
    swapped = threading.Event()

    def client(url):
        seen = [action(url)]
        while not swapped.wait(0.005):
            seen.append(action(url))
        return [*seen, action(url)]

    with running_server(policy_dir, keep_versions=1) as url, ThreadPoolExecutor(4) as pool:
        assert action(url) == [13, 16]
        clients = [pool.submit(client, url) for _ in range(4)]
        try:
            export_policy(Counter(5.0), policy_dir)
            wait_until(lambda: states(url) == {"2": "AVAILABLE"})
        finally:
            swapped.set()
        for seen in (each.result() for each in clients):
            assert seen == sorted(seen)
            assert seen[-1] == [15, 20]


class Wider(Tagged):
    state_size = 2


@pytest.mark.parametrize("successor", [Tagged, Wider])
def test_an_episode_stays_on_its_version_while_a_newer_one_starts_others(tmp_path, successor):
    export_policy(Tagged(3.0), tmp_path)
    with running_server(tmp_path) as url:

        def predict(*rows, version=""):
            return call(f"{url}{version}:predict", {"instances": list(rows)})[1]

        (first,) = predict(row(is_first=True, state=[0, 0]))["predictions"]
        export_policy(successor(2.0), tmp_path)
        wait_until(lambda: len(states(url)) == 2)
        going_on, starting = row(state=first["state"]), row(state=first["state"], is_first=True)
        new, old = predict(starting, going_on)["predictions"]
        assert (new["action"], new["directive_1"]) == ([12, 14], 0)
        assert (old["action"], old["directive_1"]) == ([13, 16], 1)
        assert predict(row(state=new["state"]))["predictions"][0]["action"] == [12, 14]

        export_policy(Tagged(5.0), tmp_path)
        wait_until(lambda: "1" not in states(url))
        for version in ("", "/versions/3"):
            assert "The state of another is in row 0" in predict(going_on, version=version)["error"]


def test_the_state_of_an_export_without_a_tag_is_routed_while_that_is_clear(tmp_path):
    inputs = {key: x[0].tolist() for key, x in expected_arrays("hdqn", "inputs").items()}
    rows, policy_dir = len(inputs["is_first"]), copy_of("hdqn", tmp_path) / "policy"
    with running_server(policy_dir) as url:
        start = {"inputs": inputs | {"state": [[0] * 10] * rows}}
        state = call(url + ":predict", start)[1]["outputs"]["state"]
        go_on = {"inputs": inputs | {"state": state, "is_first": [False] * rows}}
        shutil.copytree(policy_dir / "1", policy_dir / "2")
        wait_until(lambda: states(url) == {"2": "AVAILABLE", "1": "AVAILABLE"})
        assert [call(url + ":predict", x)[0] for x in (go_on, start)] == [200, 200]
        assert "may be from the versions [1, 2]" in call(url + ":predict", go_on)[1]["error"]
        assert call(url + "/versions/1:predict", go_on)[0] == 200


def test_a_broken_version_is_skipped_until_it_is_mended(policy_dir, toy_run):
    with running_server(policy_dir) as url:
        (policy_dir / "2").mkdir()
        wait_until(lambda: states(url) == {"2": "END", "1": "AVAILABLE"})
        (entry,) = call(url + "/versions/2")[1]["model_version_status"]
        assert "missing or damaged" in entry["status"]["error_message"]
        assert call(url + "/versions/2:predict", {"instances": [row()]})[0] == 404
        assert action(url) == [13, 16]

        shutil.copytree(toy_run / "policy" / "2", policy_dir / "2", dirs_exist_ok=True)
        wait_until(lambda: action(url) == [12, 14])


def test_deleting_a_version_rolls_back_but_the_last_model_stays(policy_dir, toy_run):
    shutil.copytree(toy_run / "policy" / "2", policy_dir / "2")
    with running_server(policy_dir, keep_versions=1) as url:
        assert states(url) == {"2": "AVAILABLE"}
        shutil.rmtree(policy_dir / "2")
        wait_until(lambda: states(url) == {"1": "AVAILABLE"})

        shutil.rmtree(policy_dir / "1")
        (policy_dir / "3").mkdir()
        wait_until(lambda: states(url) == {"3": "END", "1": "AVAILABLE"})
        assert action(url) == [13, 16]


def test_the_server_does_not_start_without_a_model_or_a_port(policy_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = running_server(policy_dir, port=taken.getsockname()[1])
        with pytest.raises(UsageError, match="Choose another --port"), server:
            pass
    (policy_dir / "1" / "saved_model.pb").unlink()
    with pytest.raises(UsageError, match="No version in"), running_server(policy_dir):
        pass
