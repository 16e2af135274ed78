import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tf_hrl.xla import cache

PROGRAM = """
import os
import tensorflow as tf
from tf_hrl.xla.cache import schedule_for_one_thread

tf.config.threading.set_intra_op_parallelism_threads(1)
schedule_for_one_thread()
tf.function(lambda x: x * x, jit_compile=True, autograph=False)(tf.ones([]))
print(os.environ["XLA_FLAGS"])
"""


@pytest.mark.slow
def test_later_programs_are_ordered_for_memory_and_the_users_flags_are_kept(tmp_path):
    flags = f"--xla_dump_to={tmp_path}"
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XLA_FLAGS": flags},
        text=True,
    )
    assert printed.strip() == flags
    assert "MEMORY_OPTIMIZED" in max(tmp_path.glob("*.debug_options")).read_text()


@pytest.mark.parametrize(
    ("threads", "flags", "asks"),
    [
        (1, "", True),
        (2, "", False),
        (1, "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_DEFAULT", False),
        (1, "flags.txt", False),
    ],
)
def test_the_option_is_set_only_where_it_fits(monkeypatch, threads, flags, asks):
    seen = []
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: threads)
    monkeypatch.setattr(cache, "compiled", lambda _: lambda _: seen.append(os.getenv("XLA_FLAGS")))
    monkeypatch.setenv("XLA_FLAGS", flags)
    cache.schedule_for_one_thread.__wrapped__()
    assert ("MEMORY_OPTIMIZED" in "".join(seen), os.environ["XLA_FLAGS"]) == (asks, flags)
