"""Real processes that load no TensorFlow, so that these take a moment."""

import contextlib
import os
import signal

import numpy as np
import psutil
import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.parallel.processes import Processes


def started(count, follow):
    return contextlib.closing(Processes.start(count, follow))


def test_every_process_gets_the_result_for_all_and_ends_with_the_chief():
    def add(processes):
        print("An environment may print.")
        total = processes.combine(np.full(300_000, processes.index + 1), sum)  # over a pipe's size
        results = processes.gather((set(total), os.getpid()))
        return results if processes.is_chief else processes.scatter([])

    with started(3, add) as processes:
        totals, ids = zip(*add(processes), strict=True)
    assert totals == ({6}, {6}, {6})
    assert not any(map(psutil.pid_exists, ids[1:]))


def refuse(processes):
    raise UsageError("The loss became NaN.")


@pytest.mark.parametrize(
    ("follow", "message"),
    [
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "was killed by signal 9"),
        (lambda _: 1 / 0, "failed with ZeroDivisionError"),
        (refuse, "failed: The loss became NaN."),
    ],
)
def test_the_chief_names_a_process_that_fails_and_gives_no_further_order(follow, message):
    with started(2, follow) as processes:
        with pytest.raises(UsageError, match=f"Process 1 {message}"), processes.ordering("run"):
            processes.gather(None)
        with pytest.raises(UsageError, match="have ended"), processes.ordering("run"):
            pass


def test_sigterm_only_makes_a_process_wish_to_stop():
    def follow(processes):
        signal.raise_signal(signal.SIGTERM)
        processes.gather(processes.stop_wished)

    with started(2, follow) as processes:
        assert processes.gather(processes.stop_wished) == [False, True]
