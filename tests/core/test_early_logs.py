import os

import pytest

from tf_hrl.core import process

NOTE = "I0000 00:00:1.5 7 port.cc:153] oneDNN custom operations are on.\n"


@pytest.mark.parametrize(("level", "shown"), [("3", ""), ("0", NOTE)])
def test_only_tensorflows_early_notes_are_held_back(level, shown, monkeypatch, capfd):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", level)
    with process._without_early_logs():
        os.write(2, f"{NOTE}a warning\n".encode())
    os.write(2, b"later\n")
    assert capfd.readouterr().err == f"{shown}a warning\nlater\n"
