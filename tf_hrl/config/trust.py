"""Which runs may name code: those that this user wrote, and those that the user vouches for.

A run's config.gin ends with a signature, made with a key in the user's own config folder.
"""

import contextlib
import contextvars
import hmac
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

_SIGNATURE = b"# signature: "
_TRUSTING = contextvars.ContextVar("trusting", default=False)


@contextlib.contextmanager
def trusting(trust: bool = True) -> Iterator[None]:
    """Lets any run that is opened inside name code. False leaves an outer block in charge."""
    token = _TRUSTING.set(trust or is_trusting())
    try:
        yield
    finally:
        _TRUSTING.reset(token)


def is_trusting() -> bool:
    return _TRUSTING.get()


def is_run_config(path: Path | None) -> bool:
    return path is not None and path.name == "config.gin" and path.with_name("run.json").exists()


def is_foreign(path: Path | None) -> bool:
    """Tells whether a file is a run's config that may name no code."""
    if path is None or is_trusting() or not is_run_config(path):
        return False
    text, _, signature = path.read_bytes().rpartition(_SIGNATURE)
    try:
        return not hmac.compare_digest(signature.strip(), _sign(text, _key_path().read_bytes()))
    except OSError:
        return True


def signed(text: str) -> str:
    """Returns a config's text with this user's signature, in place of any that it had."""
    lines = [x for x in text.splitlines() if not x.startswith(_SIGNATURE.decode())]
    text = "\n".join([*lines, ""])
    try:
        return text + (_SIGNATURE + _sign(text.encode(), _key())).decode() + "\n"
    except OSError as error:
        logging.getLogger(__name__).warning(
            f"Cannot keep a key in {_key_path().parent}: {error.strerror}. The run is not signed, "
            "so it must be trusted before it imports any module."
        )
        return text


def _sign(text: bytes, key: bytes) -> bytes:
    return hmac.new(key, text, "sha256").hexdigest().encode()


def _key_path() -> Path:
    return platformdirs.user_config_path("tf_hrl") / "signing_key"


def _key() -> bytes:
    if not (path := _key_path()).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Linked once it is whole, so that runs which start together agree on one key.
        with tempfile.NamedTemporaryFile(dir=path.parent) as file:
            file.write(secrets.token_bytes(32))
            file.flush()
            with contextlib.suppress(FileExistsError):
                os.link(file.name, path)
    return path.read_bytes()
