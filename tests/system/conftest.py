import importlib.util
import os
import subprocess

import pytest
from browser import open_browser
from harness import BUILD, Coordinator, Gate, Lab
from pages import Page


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
def torch(lab):
    """For tests whose jobs use Debian's PyTorch."""
    if not importlib.util.find_spec("torch"):
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)(
            "needs PyTorch; use tools/test --all"
        )
    lab.environment |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def machine(lab):
    """Gives the lab's processes a /dev, a /proc and a /sys with these files."""
    lab.environment["TROUPE_DEVICE_ROOT"] = str(lab.folder / "root")

    def furnish(files):
        for name, text in files.items():
            (lab.folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            lab.write(f"root/{name}", text)

    return furnish


@pytest.fixture
def nvidia(lab):
    """Gives them a stand-in for NVIDIA's driver."""
    lab.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/nvml")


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


@pytest.fixture
def network(namespaces, lab):
    """Two network namespaces, joined by a veth pair and to nothing else."""
    names = [f"troupe-{lab.mark[:8]}-{side}" for side in "ab"]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True, env=lab.environment)

    for name in names:
        ip(f"netns add {name}")
    try:
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        prefixes = [["ip", "netns", "exec", name] for name in names]
        yield *prefixes, lambda state: ip(f"-n {names[1]} link set wire {state}")
    finally:
        for name in names:
            ip(f"netns delete {name}")


@pytest.fixture
def ml_python(lab):
    """conda-forge's Python, with Lightning, transformers, JAX and Hydra, as jobs' `python`."""
    python = os.environ.get("TROUPE_TEST_TORCH")
    if not python:
        (pytest.fail if os.environ.get("TROUPE_TEST_ALL") else pytest.skip)(
            "needs conda-forge's libraries; use tools/test --all"
        )
    lab.environment |= {
        "PATH": f"{os.path.dirname(python)}:{lab.environment['PATH']}",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "JAX_PLATFORMS": "cpu",
    }
    return python


@pytest.fixture(scope="module")
def driver():
    if not os.environ.get("TROUPE_TEST_ALL"):
        pytest.skip("needs Chromium; use tools/test --all")
    with open_browser() as driver:
        yield driver


@pytest.fixture
def page(driver, lab):
    yield Page(driver, lab)
    driver.get("about:blank")
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []
