import sys

# tf-agents installs only before Python 3.12. There it is required, so nothing is ever skipped.
if sys.version_info >= (3, 12):
    collect_ignore_glob = ["test_*.py"]
else:
    import tf_hrl.tfagents  # noqa: F401 (it prepares the import of tf_agents)
