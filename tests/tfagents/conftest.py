import sys

import pytest


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip("tf-agents needs Python 3.11")


# tf-agents installs only before Python 3.12. There it is required, so nothing is ever skipped.
if sys.version_info >= (3, 12):

    def pytest_pycollect_makemodule(module_path, parent):
        return _Skipped.from_parent(parent, path=module_path)

else:
    import tf_hrl.tfagents  # noqa: F401 (it prepares the import of tf_agents)
