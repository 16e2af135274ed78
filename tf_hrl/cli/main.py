"""Train, evaluate and serve hierarchies of reinforcement-learning agents."""

import argparse
import contextlib
import errno
import importlib
import re
import signal
import sys
import traceback
from collections.abc import Sequence

import tf_hrl
from tf_hrl.cli.train import FLAG_SETTINGS
from tf_hrl.config.trust import trusting
from tf_hrl.core.errors import UsageError, UserEnvironmentError, showing_notes
from tf_hrl.core.process import quiet_tensorflow
from tf_hrl.core.signals import exit_status, exiting_on_sigterm

COMMANDS = (
    "check",
    "train",
    "evaluate",
    "export",
    "serve",
    "report",
    "sweep",
    "presets",
)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 if done, 2 on bad input, 130 or 143 if interrupted, else 1."""
    args = _parser().parse_args(argv)
    quiet_tensorflow()
    try:
        with (
            exiting_on_sigterm(),
            _printing_notes(args.command),
            trusting(getattr(args, "trust", False)),
        ):
            return args.run(args)
    except UsageError as error:
        if isinstance(error, UserEnvironmentError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"error: {error}{_flags_for(str(error), args)}", file=sys.stderr)
        return 2
    except OSError as error:
        if not error.filename or error.errno not in _DISK_ERRORS:
            raise
        print(
            f"error: {error.filename}: {error.strerror}. What was saved before is whole: put that "
            "right and run the same command again.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return exit_status(signal.SIGINT)


def _flags_for(message: str, args: argparse.Namespace) -> str:
    """Names the flags that set what a refusal speaks of, since the library knows only settings."""
    return "".join(
        f" (--{flag} sets {setting}.)"
        for flag, setting in FLAG_SETTINGS.items()
        if flag in args and f"--{flag}" not in message
        if re.search(rf"\b{re.escape(setting)}\b(?! = )", message)
    )


def _printing_notes(command: str) -> contextlib.AbstractContextManager[None]:
    if command == "serve":  # A server keeps a log, in which a line may come twice.
        return contextlib.nullcontext()
    stream = sys.stderr if command == "evaluate" else sys.stdout  # Programs read its results.
    return showing_notes(set(), lambda note: print(note.getMessage(), file=stream, flush=True))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tf-hrl", description=__doc__)
    parser.add_argument("--version", action="version", version=f"tf_hrl {tf_hrl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"tf_hrl.cli.{name}")
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run, command=name)
    return parser
