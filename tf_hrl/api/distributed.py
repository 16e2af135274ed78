"""Starts the other processes of a data-parallel run. Only the chief writes the run's folder."""

import contextlib
import dataclasses
import pickle
from functools import partial

import cloudpickle
import keras
import tensorflow as tf

from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.resources import check_fits
from tf_hrl.graph import TaskParameters
from tf_hrl.parallel.processes import Processes
from tf_hrl.runs.configured import RunConfig
from tf_hrl.training.device import choose_device, prepare_devices
from tf_hrl.xla.cache import keep_programs

_LEAST_BYTES_PER_PROCESS = 300 * 2**20  # what TensorFlow alone takes


def start_processes(config: RunConfig, task: TaskParameters, ray: str | None = None) -> Processes:
    """Starts all of `train.workers` but the chief: here, or on the Ray cluster at that address."""
    count, env = config.settings.workers, config.settings.graph_manager.env_params
    if env.single_copy:
        raise UsageError(
            "Each of train.workers needs an environment of its own, and this one has a single "
            "copy. Give a function that makes it, or train in one process."
        )
    if ray is None:
        size = (count - 1) * _LEAST_BYTES_PER_PROCESS
        check_fits(size, f"{count:,} processes", "Lower train.workers.")
    try:
        pickled = cloudpickle.dumps(config.portable())
    except Exception as error:
        raise UsageError(
            f"The config's Python values cannot be sent to another process: {error}. Make open "
            "files and simulators inside a function, or set train.workers = 1."
        ) from None
    task = dataclasses.replace(task, device=choose_device(task.device))
    threads, gpus = process.threads_in_force(), int(task.device.startswith("GPU"))
    follow = partial(_follow, pickled, task, threads)
    return Processes.start(count, follow, ray, cpus=max(threads, env.processes or 1), gpus=gpus)


def _follow(pickled: bytes, task: TaskParameters, threads: int, processes: Processes) -> None:
    """Builds the chief's graph, and carries out its orders."""
    # These come before the user's modules are imported, since one may start TensorFlow.
    keep_programs(threads)
    process.claim(1)
    process.use_threads(threads)
    kind, first = prepare_devices(task.device)
    if kind == "cpu":
        process.hide_gpus()
    elif cards := len(tf.config.get_visible_devices("GPU")):  # They take the cards in turn.
        task = dataclasses.replace(task, device=f"gpu:{(first + processes.index) % cards}")
    config = RunConfig(pickle.loads(pickled))
    graph = config.settings.graph_manager
    with config.in_force(), contextlib.closing(graph):
        graph.create_graph(task, processes)
        # Environments may draw from the global generators, and must not all draw the same.
        keras.utils.set_random_seed(derive_seed(task.seed, "worker", processes.index) % 2**32)
        graph.follow()
