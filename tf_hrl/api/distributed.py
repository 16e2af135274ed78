"""One worker's part in a data-parallel run. Only the chief touches the run's folder."""

import contextlib
import dataclasses
import signal

from tf_hrl.api import training
from tf_hrl.api.run import create_seeded_graph
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.statements import Config
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.parallel.cluster import Cluster
from tf_hrl.parallel.workers import Workers
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.sources import prefer_copies, with_absolute_sources
from tf_hrl.runs.stored_config import plan_run


def train_together(
    cluster: Cluster,
    config: Config,
    folder: RunFolder,
    device: str | None,
    eager: bool,
    started: float,
) -> training.RunOutcome:
    """Joins the cluster. The chief then trains, and the others do as it says."""
    training.set_up_compiler(config, {})
    workers = Workers(cluster, device or str(config.value("TaskParameters.device", "auto")))
    if not workers.is_chief:
        _follow(workers, config, folder, device, eager)
        return training.RunOutcome()
    try:
        outcome = training.train(config, folder, device, eager, started=started, workers=workers)
    finally:
        workers.leave()
    if workers.stop_wished and not outcome.policy and not outcome.signal:
        return dataclasses.replace(outcome, signal=signal.SIGTERM)
    return outcome


def _follow(
    workers: Workers, config: Config, folder: RunFolder, device: str | None, eager: bool
) -> None:
    # The chief builds first, so a faulty config or a finished run is reported once.
    orders = workers.orders()
    _, resumed = next(orders, (None, None))
    if next(orders, None) is None:
        return
    if resumed:
        config = dataclasses.replace(read_config([], [resumed]), files=config.files)
    plan = with_absolute_sources(plan_run(config))
    prefer_copies(plan, folder if folder.sources.exists() else None)
    builder = Builder(plan)
    settings = builder.build(plan.root)
    graph = settings.graph_manager
    with (
        stopping_on_signals(lambda: setattr(workers, "stop_wished", True)),
        builder.locating_errors(),
        contextlib.closing(graph),
    ):
        create_seeded_graph(graph, settings.task(device, eager), workers)
        graph.follow()
