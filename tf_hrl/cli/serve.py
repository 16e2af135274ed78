"""Serve an exported policy over TensorFlow Serving's REST API."""

import argparse
import asyncio
import dataclasses
import logging
from pathlib import Path

from tf_hrl.core.process import import_tensorflow
from tf_hrl.core.signals import exit_status, stopping_on_signals
from tf_hrl.serving.settings import ServerSettings
from tf_hrl.serving.versions import find_policy_dir

_SETTINGS = dataclasses.fields(ServerSettings)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model_dir", required=True, metavar="DIR", help="a policy folder, or its run folder"
    )
    for setting in _SETTINGS:
        parser.add_argument(
            f"--{setting.name}",
            type=type(setting.default),
            default=setting.default,
            help=f"{setting.metadata['help']} (default: %(default)s)",
        )


def run(args: argparse.Namespace) -> int:
    settings = ServerSettings(**{each.name: getattr(args, each.name) for each in _SETTINGS})
    policy_dir = find_policy_dir(args.model_dir)
    import_tensorflow()
    _log_to_stderr()
    return asyncio.run(_serve_until_signal(policy_dir, settings))


async def _serve_until_signal(policy_dir: Path, settings: ServerSettings) -> int:
    from tf_hrl.serving.server import serving

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    # Not the loop's own signal handlers, which only Unix has.
    with stopping_on_signals(lambda: loop.call_soon_threadsafe(stop.set)) as received:
        async with serving(policy_dir, settings) as url:
            print(f"Serving {policy_dir} at {url}", flush=True)
            await stop.wait()
    return exit_status(received[0])


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("tf_hrl.serving")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
