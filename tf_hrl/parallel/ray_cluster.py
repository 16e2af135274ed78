"""Connects to a Ray cluster, or starts one that is confined to this machine. Both need a token."""

import importlib.util
import logging
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import tf_hrl
from tf_hrl.core.errors import UsageError

LOCAL = "local"
# Ray reads these once, when it is imported.
_WITH_TOKEN = {"RAY_AUTH_MODE": "token"}
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# These decide how a run computes, reads and draws, and a node would otherwise use its own.
_FORWARDED = ("KERAS_BACKEND", "MINARI_DATASETS_PATH", "MUJOCO_GL", "TF_HRL_CACHE")
_START_A_CLUSTER = (
    "On each machine, set RAY_AUTH_MODE=token and put one token in ~/.ray/auth_token "
    "(`ray get-auth-token --generate` makes one) before `ray start`."
)


def check_address(address: str) -> None:
    """Refuses what cannot work, before anything is written."""
    if missing := [name for name in ("ray", "optuna") if not importlib.util.find_spec(name)]:
        raise UsageError(f'This needs {" and ".join(missing)}. Run pip install ".[ray]".')
    host, _, port = address.rpartition(":")
    if address not in (LOCAL, "auto") and not (host and port.isdecimal() and "/" not in host):
        raise UsageError(
            "Ray's address must be local, auto, or the HOST:PORT that `ray start --head` prints, "
            f"not '{address}'. Run the command on one of the cluster's machines."
        )


def confined() -> AbstractContextManager[Any]:
    """Keeps a head node that starts in this block on loopback, behind a token of its own."""
    _set_before_import(_WITH_TOKEN | _ON_LOOPBACK)
    # Ray would write its own token to a file that the machine's other users can read.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Even with the dashboard and the usage statistics off, this process would call on the clouds'
    # metadata services, and Ray has no setting that leaves it out.
    return mock.patch("ray._private.node.Node.start_api_server")


@contextmanager
def connected(address: str, local_cpus: int) -> Iterator[None]:
    """Connects this process to Ray for the block. `local_cpus` is the size of a local one."""
    check_address(address)
    _set_before_import(_WITH_TOKEN)
    with confined() if address == LOCAL else nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about releases after the one we require
        import ray

        if ray.is_initialized():
            raise UsageError("This process is connected to Ray already. Close what uses it first.")
        _connect(address, local_cpus)
    try:
        mode = ray.remote(num_cpus=0)(lambda: os.environ.get("RAY_AUTH_MODE", ""))
        if address != LOCAL and ray.get(mode.remote()).lower() != "token":
            raise UsageError(
                f"The Ray cluster at {address} asks for no token, so whoever reaches its ports can "
                f"run code on it. {_START_A_CLUSTER}"
            )
        yield
    finally:
        ray.shutdown()


def _set_before_import(variables: dict[str, str]) -> None:
    unset = [f"{name}={x}" for name, x in variables.items() if os.environ.get(name) != x]
    if unset and "ray" in sys.modules:
        raise UsageError(
            f"Ray was imported without {' and '.join(unset)}, so its ports would be open. Set "
            "that in the environment, or do not import ray before tf_hrl does."
        )
    os.environ.update(variables)


def _connect(address: str, local_cpus: int) -> None:
    import ray

    variables = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    # So that a checkout that is not installed works too.
    variables["PYTHONPATH"] = f"{Path(tf_hrl.__file__).parents[1]}{os.pathsep}${{PYTHONPATH}}"
    # Ray asks a metadata service about any TPU that it finds.
    node = {"num_cpus": local_cpus, "resources": {"TPU": 0}} if address == LOCAL else {}
    try:
        ray.init(
            address,
            runtime_env={"env_vars": variables},
            logging_level=logging.ERROR,
            log_to_driver=False,
            **node,
        )
    except ray.exceptions.AuthenticationError:
        raise UsageError(
            f"This machine does not have the token of the Ray at {address}. {_START_A_CLUSTER}"
        ) from None
    except ConnectionError:
        raise UsageError(
            f"No Ray cluster answers at {address}, or it has another token. Give the address "
            f"local, or start a cluster. {_START_A_CLUSTER}"
        ) from None
    except Exception as error:
        # Ray's types for a node that did not come up, and for another version of Ray or Python.
        if type(error) not in (Exception, RuntimeError):
            raise
        raise UsageError(
            f"Ray did not start: {' '.join(str(error).split())} Every machine needs the same "
            "versions of Ray and Python. If they have those, try again."
        ) from None
