"""Export of a hierarchy as one SavedModel, a loader for it, and an HTTP server."""

from tf_hrl.serving.loader import load_policy

__all__ = ["load_policy"]
