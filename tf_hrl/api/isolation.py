"""Keeps a `Model` from changing the process that it runs in."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator

from tf_hrl.config.building import no_bindings
from tf_hrl.config.modules import module_folders
from tf_hrl.config.statements import Config
from tf_hrl.core.errors import showing_notes
from tf_hrl.training.generators import OwnGenerators

# TensorFlow names the scratch folder of an export, and takes several models' traces for one's.
_MISLEADING_LOG = re.compile(r"Assets written to|.*tf_hrl\..* triggered tf.function retracing")


class Isolation:
    """A model's own import path, gin bindings and global random generators."""

    def __init__(self, config: Config):
        self._folders = module_folders(config)
        self._generators = OwnGenerators(0)
        self._notes: set[str] = set()

    @contextlib.contextmanager
    def entered(self, seed: int | None = None) -> Iterator[None]:
        """With a `seed`, global draws come from that, and those of training do not move."""
        generators = self._generators if seed is None else OwnGenerators(seed)
        added = [folder for folder in self._folders if folder not in sys.path]
        sys.path.extend(added)
        try:
            # A config's bindings stay in gin's table until others take over, as these do.
            with (
                no_bindings(),
                generators.in_force(),
                _own_logs(),
                showing_notes(self._notes),
            ):
                yield
        finally:
            sys.path[:] = [entry for entry in sys.path if entry not in added]


@contextlib.contextmanager
def _own_logs() -> Iterator[None]:
    """Drops misleading logs, and keeps TensorFlow from configuring the root logger."""

    def is_of_use(record: logging.LogRecord) -> bool:
        return not _MISLEADING_LOG.match(str(record.msg))

    root, tensorflow = logging.getLogger(), logging.getLogger("tensorflow")
    with contextlib.ExitStack() as stack:
        tensorflow.addFilter(is_of_use)
        stack.callback(tensorflow.removeFilter, is_of_use)
        # absl calls basicConfig unless there is a handler. This is the one that Python would use.
        if not root.handlers and (handler := logging.lastResort):
            root.addHandler(handler)
            stack.callback(root.removeHandler, handler)
        yield
