"""Settings for every test: a quiet TensorFlow on one thread, and repeatable hypothesis runs."""

import gc
import os
import signal
import tempfile

import hypothesis

# Variables rather than calls, so that they also reach the commands that tests start, and so that
# tests without TensorFlow need not import it.
for name, value in {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",  # Most programs run only a few steps.
    "TF_HRL_CACHE": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
}.items():
    os.environ.setdefault(name, value)

# Runs are signed with a key in the user's config folder, which tests leave alone.
CONFIG_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = CONFIG_HOME.name

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_collection_finish():
    """Tracing makes millions of objects, and each collection would scan every module again."""
    gc.freeze()
    gc.set_threshold(50_000)
