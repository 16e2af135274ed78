"""Print how an environment is read and which presets fit it, or how a dataset is read."""

import argparse

from tf_hrl.cli.train import count, read_arguments
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import DEFAULT_THREADS, import_tensorflow, use_threads

_DEFAULT_CONFIG = "ppo"  # It takes every kind of action.
_WITHOUT_ENV = "gcbc"  # It names no environment.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--env", metavar="ID", help="a gymnasium id, or module:Id (default: the config's)")
    add(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help=f"a gin file or a preset to read it with (default: {_DEFAULT_CONFIG}); repeatable",
    )
    add(
        "--gin_param",
        action="append",
        default=[],
        metavar="BINDING",
        help="a binding that overrides the files; repeatable",
    )
    add(
        "--dataset",
        metavar="PATH",
        help="recorded episodes to check, against the environment if any",
    )
    add("--episodes", type=count, default=5, metavar="N", help="how many to play (default: 5)")
    add("--seed", type=count, metavar="N", help="picks the episodes and the actions (default: 0)")
    add("--trust", action="store_true", help="let a config from someone else's run import code")


def run(args: argparse.Namespace) -> int:
    from tf_hrl.core.checks import check_count

    binds_env = any("EnvironmentParameters.env" in binding for binding in args.gin_param)
    if not (args.env or args.gin_file or binds_env or args.dataset):
        raise UsageError(
            "Say what to check: --env with a gymnasium id, a --gin_file or a --dataset."
        )
    check_count("--episodes", args.episodes)
    args.gin_file = args.gin_file or [_DEFAULT_CONFIG if args.env or binds_env else _WITHOUT_ENV]
    config = read_arguments(args)
    import_tensorflow()
    use_threads(DEFAULT_THREADS)

    from tf_hrl.api.check import check
    from tf_hrl.api.check_dataset import check_dataset

    print(check_dataset(config) if args.dataset else check(config, args.episodes))
    return 0
