"""Run as a script: plays recordings through exports, with nothing but TensorFlow and NumPy."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def play(folder):
    signatures = tf.saved_model.load(str(folder / "policy" / "1")).signatures
    inputs = dict(np.load(folder / "inputs.npz"))
    steps, rows = inputs["is_first"].shape
    state = signatures["initial_state"](batch_size=tf.constant(rows))["state"]
    actions = []
    for step in range(steps):
        outputs = signatures["serving_default"](
            state=state, **{name: tf.constant(array[step]) for name, array in inputs.items()}
        )
        state = outputs["state"]
        actions.append(outputs["action"])
    np.save(folder / "actions.npy", actions)


def modules_of_tf_hrl():
    return {name.split(".")[1] for name in sys.modules if name.startswith("tf_hrl.")}


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        play(Path(argument))
    assert "tf_hrl" not in sys.modules

    # While a new process is at hand: what does the loader import?
    from tf_hrl.serving import load_policy

    load_policy(sys.argv[1])
    print(*sorted(modules_of_tf_hrl()))
