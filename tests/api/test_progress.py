import io
import sys
from types import SimpleNamespace

from tf_hrl.api.callbacks import Progress

EVALUATION = {"phase": "eval", "return_mean": -12.5, "success_rate": None}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_file_gets_a_line_every_ten_seconds(monkeypatch, capsys):
    monkeypatch.setattr("tqdm.std.time", lambda: now)
    now = 0
    progress = Progress(env_steps=1000, planned_steps=15_000)
    for now in range(26):
        progress.on_progress(SimpleNamespace(env_steps=1000 + 200 * now))
    lines = capsys.readouterr().err.split("\r")[1:]
    progress.close()
    assert [line.split("| ")[-1].strip() for line in lines] == [
        "3.00k/15.0k [00:10<01:00, 200 steps/s]",
        "5.00k/15.0k [00:20<00:50, 200 steps/s]",
    ]


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    progress = Progress(env_steps=0, planned_steps=4000)
    for env_steps in (500, 1000):
        progress.on_progress(SimpleNamespace(env_steps=env_steps))
    progress.on_evaluation(None, EVALUATION)
    progress.close()
    last = sys.stderr.getvalue().rpartition("\r")[2]
    assert all(part in last for part in ("25%", "1.00k/4.00k", "steps/s", "eval return -12.5"))
