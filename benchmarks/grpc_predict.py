"""Checks an export over gRPC with TensorFlow Serving's published client.

    pip install tensorflow-serving-api
    python -m benchmarks.grpc_predict MODEL_DIR [--address HOST:PORT]

It sends random observations through `Predict`, and compares the actions with `load_policy`'s.
Without an address, a stand-in on loopback answers. Like TensorFlow Serving, it runs the model in a
session and checks nothing itself.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from gymnasium.vector.utils import batch_space
from tensorflow_serving.apis import predict_pb2
from tensorflow_serving.apis import prediction_service_pb2_grpc as service

from tf_hrl.core.spaces import ACTION_MASK, pick
from tf_hrl.serving.loader import LoadedPolicy, load_policy
from tf_hrl.serving.versions import plainly_named

ROWS, STEPS = 3, 40


class StandIn(service.PredictionServiceServicer):
    """Answers `Predict` from one version."""

    def __init__(self, version: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default(), plainly_named(version) as path:
            self._model = tf.compat.v1.saved_model.load(self._session, ["serve"], path)

    def Predict(self, request, context):  # noqa: N802
        signature = self._model.signature_def[request.model_spec.signature_name]
        feeds = {
            signature.inputs[key].name: tf.make_ndarray(x) for key, x in request.inputs.items()
        }
        try:
            outputs = self._session.run({k: x.name for k, x in signature.outputs.items()}, feeds)
        except tf.errors.InvalidArgumentError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message[:1000])
        tensors = {name: tf.make_tensor_proto(x) for name, x in outputs.items()}
        return predict_pb2.PredictResponse(model_spec=request.model_spec, outputs=tensors)


@contextmanager
def stand_in(version: Path) -> Iterator[str]:
    server = grpc.server(ThreadPoolExecutor(1))
    service.add_PredictionServiceServicer_to_server(StandIn(version), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None)


def check(policy: LoadedPolicy, stub: service.PredictionServiceStub, name: str) -> float:
    """The largest difference between the two ways' actions."""

    def predict(signature: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        request = predict_pb2.PredictRequest(
            model_spec={"name": name, "signature_name": signature},
            inputs={key: tf.make_tensor_proto(x) for key, x in inputs.items()},
        )
        outputs = stub.Predict(request, timeout=60).outputs
        return {key: tf.make_ndarray(x) for key, x in outputs.items()}

    specs, rng = policy.description["inputs"], np.random.default_rng(0)
    space = batch_space(policy.observation_space, ROWS)
    space.seed(0)
    state, worst = np.zeros([ROWS, specs["state"]["shape"][1]], np.float32), 0.0
    for step in range(STEPS):
        observation, is_first = space.sample(), (rng.random(ROWS) < 0.1) | (step == 0)
        inputs = {"is_first": is_first, "state": state}
        if mask := policy.mask_name:
            inputs[mask] = np.ones([ROWS, *specs[mask]["shape"][1:]], specs[mask]["dtype"])
        for key, spec in specs.items():
            if "path" in spec and key == mask:
                pick(observation, spec["path"])[...] = 1
            elif "path" in spec:
                inputs[key] = np.asarray(pick(observation, spec["path"]), spec["dtype"])
        outputs = predict("serving_default", inputs)
        expected = policy.act(observation, is_first, inputs.get(ACTION_MASK))
        state, worst = outputs["state"], max(worst, np.abs(outputs["action"] - expected).max())
    try:
        predict("serving_default", inputs | {"state": state[:1]})
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            return float(worst)
        raise
    raise SystemExit("Three observations with one state were answered. Export the policy again.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model_dir", help="an export, or its policy folder or run folder")
    parser.add_argument("--address", help="a server that has this version as its latest")
    parser.add_argument("--name", default="policy", help="the model's name there")
    args = parser.parse_args()
    policy = load_policy(args.model_dir)
    server = nullcontext(args.address) if args.address else stand_in(policy.path)
    with server as address, grpc.insecure_channel(address) as channel:
        worst = check(policy, service.PredictionServiceStub(channel), args.name)
    print(f"{STEPS} requests of {ROWS} rows: the actions differ by at most {worst:.1e}.")
    return int(worst > 1e-4)


if __name__ == "__main__":
    raise SystemExit(main())
