import io
import sys
import time
from types import SimpleNamespace

from tf_hrl.api.progress import Progress

EVALUATION = {"phase": "eval", "return_mean": -12.5, "success_rate": None}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_file_gets_a_plain_line_every_ten_seconds(monkeypatch, capsys):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 0
    progress = Progress(env_steps=1000, planned_steps=15_000)
    progress.on_metrics(None, EVALUATION)
    for now in range(16):
        progress.on_progress(SimpleNamespace(env_steps=1000 + 200 * now))
    progress.close()
    line = "3,000 of 15,000 steps, 200 steps/s, 01:00 left, eval return -12.5\n"
    assert capsys.readouterr().err == line


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    progress = Progress(env_steps=0, planned_steps=4000)
    progress.on_metrics(None, EVALUATION)
    for env_steps in (500, 1000):
        progress.on_progress(SimpleNamespace(env_steps=env_steps))
    progress.close()
    last = sys.stderr.getvalue().rpartition("\r")[2]
    assert all(part in last for part in ("25%", "1.00k/4.00k", "steps/s", "eval return -12.5"))
