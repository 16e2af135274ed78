"""Connects to a Ray cluster, or starts one that is confined to this machine."""

import importlib.util
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import tf_hrl
from tf_hrl.core.errors import UsageError

LOCAL = "local"


def check_address(address: str) -> None:
    """Refuses what cannot work, before anything is written."""
    if missing := [name for name in ("ray", "optuna") if not importlib.util.find_spec(name)]:
        raise UsageError(f'--ray needs {" and ".join(missing)}. Run pip install "tf_hrl[ray]".')
    host, _, port = address.rpartition(":")
    if address not in (LOCAL, "auto") and not (host and port.isdecimal() and "/" not in host):
        raise UsageError(
            f"--ray takes local, auto, or the HOST:PORT that `ray start --head` prints, not "
            f"'{address}'. Run the command on one of the cluster's machines."
        )


def confined() -> AbstractContextManager[Any]:
    """A head node that starts in this block stays on loopback. Call it before importing Ray."""
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Even with the dashboard and the usage statistics off, this process would call on the clouds'
    # metadata services, and Ray has no setting that leaves it out.
    return mock.patch("ray._private.node.Node.start_api_server")


@contextmanager
def connected(address: str, local_cpus: int) -> Iterator[None]:
    is_local = address == LOCAL
    with confined() if is_local else nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about releases after the one we require
        import ray

        # So that a checkout that is not installed works too.
        path = f"{Path(tf_hrl.__file__).resolve().parents[1]}{os.pathsep}${{PYTHONPATH}}"
        try:
            ray.init(
                address,
                num_cpus=local_cpus if is_local else None,
                runtime_env={"env_vars": {"PYTHONPATH": path}},
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        except ConnectionError:
            raise UsageError(
                f"No Ray cluster answers at {address}. Start one with `ray start --head`, or give "
                "--ray local."
            ) from None
        except Exception as error:
            if type(error) is not Exception:  # That is Ray's type for a node that did not come up.
                raise
            raise UsageError(f"Ray did not start. {error} Run the same command again.") from None
    try:
        yield
    finally:
        ray.shutdown()
