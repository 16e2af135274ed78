"""To be deleted."""

from typing import Any

from tf_hrl.config.building import Builder


def LentBindings(table: Any) -> Builder:  # noqa: N802
    return Builder(None)
