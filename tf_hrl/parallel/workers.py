"""The old name of `Processes`, until the commands have moved."""

from tf_hrl.parallel.processes import Processes

Workers = Processes
