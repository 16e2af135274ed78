"""The settings of the HTTP server, apart from it so that `serve --help` imports nothing heavy."""

from dataclasses import dataclass, field
from typing import Any

from tf_hrl.core.checks import check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError


def _flag(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class ServerSettings:
    """Each field is a flag of `serve`."""

    host: str = _flag("127.0.0.1", "the address to listen on")
    port: int = _flag(8501, "the port to listen on; 0 takes a free one")
    max_batch_size: int = _flag(1024, "the most rows in one request")
    max_request_bytes: int = _flag(8 * 2**20, "the size of the largest request body")
    keep_versions: int = _flag(2, "how many of the newest versions stay in service")
    poll_seconds: float = _flag(1.0, "the time between looks for a new version")

    def __post_init__(self) -> None:
        if not self.host.strip():
            # To a socket, an empty host means every interface.
            raise UsageError("--host is empty. Give an address, such as 127.0.0.1.")
        check_range("--port", self.port, 0, 65535)
        check_positive("--poll_seconds", self.poll_seconds)
        for name in ("max_batch_size", "max_request_bytes", "keep_versions"):
            check_count(f"--{name}", getattr(self, name))
