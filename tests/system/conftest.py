import os
import subprocess

import pytest
from harness import Coordinator, Gate, Lab


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def coordinator(lab):
    return Coordinator(lab)


@pytest.fixture
def gate(lab):
    return Gate(lab)


@pytest.fixture
def namespaces():
    """For tests that make network or mount namespaces."""
    probe = subprocess.run(
        ["unshare", "--net", "--mount", "true"], check=False, capture_output=True
    )
    if probe.returncode != 0:
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)(
            "needs root, for namespaces"
        )
