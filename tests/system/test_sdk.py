"""Troupe as others get it: installed, packaged or cloned."""

import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from harness import BUILD, EXAMPLES, ROOT, Coordinator, sha, wait_until

PROJECTS = ["objective", "parameter_server", "pool_manager", "schedule"]


def call(*command, **options):
    done = subprocess.run(command, check=False, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An install in an empty prefix, with its own copy of the examples built against it."""
    folder = tmp_path_factory.mktemp("sdk")
    call("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    for name in PROJECTS:
        project = shutil.copytree(folder / "prefix/share/troupe/examples" / name, folder / name)
        call(
            "cmake",
            "-G",
            "Ninja",
            "-B",
            "build",
            f"-DCMAKE_PREFIX_PATH={folder}/prefix",
            cwd=project,
        )
        call("cmake", "--build", "build", cwd=project)
        assert str(ROOT) not in (project / "build/build.ninja").read_text()
    return folder


@pytest.fixture
def user(lab, installed):
    lab.binary = installed / "prefix/bin/troupe"
    return lab


def answer(result):
    return str(result["actor"]["result"]) if "actor" in result else sha(result)


@pytest.mark.parametrize("name", ["objective", "parameter_server", "schedule"])
def test_an_example_gives_one_answer_on_every_pool(user, installed, name):
    coordinator = Coordinator(user)
    coordinator.add_worker("a", cpus=2)
    results = [
        user.run(*flags, file=installed / name / "experiment.yaml", settings={"pool.type": pool})
        for pool, flags in [("threads", []), ("processes", []), ("cluster", coordinator.flags)]
    ]
    assert len(set(map(answer, results))) == 1
    if name == "parameter_server":
        assert results[0]["actor"]["result"]["values"] == pytest.approx([2, -3])
    elif name == "objective":
        assert np.load(results[0]["train"]["parameters_file"]) == pytest.approx(3, abs=0.15)


def test_the_parameter_server_survives_its_workers(user, installed):
    options = {"file": installed / "parameter_server/experiment.yaml"}
    # Slow enough that it is still far from its goal when it ends, so every step counts.
    options["settings"] = {"actor.params": "{steps: 3000, lr: 0.0001}"}
    expected = answer(user.run(**options))
    run = user.start_run(**options)

    def host_of_the_server():
        actors = user.start("actors").finish()["actors"]
        return next((one["pid"] for one in actors if one["type"] == "parameter_server"), None)

    os.kill(wait_until(host_of_the_server, "the server"), signal.SIGKILL)
    assert answer(run.finish()) == expected
    assert "was killed by SIGKILL" in run.stderr


def test_the_pool_manager_starts_replaces_and_ends_its_nodes(user, installed):
    options = {"file": installed / "pool_manager/experiment.yaml"}
    settings = {"train.generations": 5000}
    expected = sha(user.run(**options, settings=settings | {"pool": "threads"}))
    run = user.start_run("--listen", "127.0.0.1:0", **options, settings=settings)
    wait_until(lambda: len(user.processes("worker-process")) == 2, "a worker on each node")
    nodes = user.processes("worker\0--coordinator")
    assert [os.getpriority(os.PRIO_PROCESS, node) for node in nodes] == [19, 19]
    os.kill(user.processes("worker-process")[0], signal.SIGKILL)
    run.expect("starting another")
    wait_until(lambda: len(user.processes("worker-process")) == 2, "its replacement")
    assert user.processes("worker\0--coordinator") == nodes
    for node in nodes:
        os.kill(node, signal.SIGKILL)
    assert sha(run.finish()) == expected
    assert not user.processes()

    assert sha(user.run(*Coordinator(user).flags, **options, settings=settings)) == expected
    settings["pool.params.prefix"] = "[sh, -c, 'echo no such queue >&2; exit 3']"
    error = user.run("--listen", "127.0.0.1:0", **options, settings=settings, status=1)["error"]
    assert "exited with status 3\n  no such queue" in error


def test_the_examples_are_short():
    assert len((EXAMPLES / "objective/bowl.cpp").read_text().splitlines()) < 25
    assert len((EXAMPLES / "parameter_server/parameter_server.cpp").read_text().splitlines()) < 60


def test_the_library_exports_no_lambda():
    # Debian's spdlog would call the library's copy of one in fmt, and crash if clang built that.
    exported = call("nm", "--dynamic", "--defined-only", BUILD / "libtroupe.so")
    assert "_ZN6troupe" in exported
    assert re.findall(r"\S*Ul\w*E\d*_\S*", exported) == []


def solves_cartpole(lab, file):
    return lab.run(file=file)["train"]["report"]["mean_return_of_100_fresh_episodes"] >= 475


def test_the_deb_declares_its_dependencies_and_trains(lab):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", lab.folder / "packed")
    (package,) = (lab.folder / "packed").glob("troupe_*.deb")
    depends = call("dpkg-deb", "--field", package, "Depends")
    for needed in ("libcaf-io", "libc6 (>= 2.36)", "libsqlite3-0", "libssl3", "libprotobuf-dev"):
        assert needed in depends
    # Loading Highway's library would slow down the start of every process.
    assert "libhwy" not in depends
    call("dpkg-deb", "--extract", package, lab.folder / "root")
    lab.binary = lab.folder / "root/usr/bin/troupe"
    assert f"{lab.folder}/root/usr" in call("ldd", lab.binary)
    assert solves_cartpole(lab, lab.folder / "root/usr/share/troupe/examples/cartpole.yaml")


builds_again = pytest.mark.skipif(
    "TROUPE_TEST_ALL" not in os.environ, reason="builds again; use tools/test --all"
)


@builds_again
def test_a_fresh_clone_builds_and_trains(lab):
    call("git", "clone", "--quiet", f"file://{ROOT}", lab.folder / "clone")
    call(lab.folder / "clone/tools/troupe", "--version")
    lab.binary = lab.folder / "clone/tools/troupe"
    assert solves_cartpole(lab, lab.folder / "clone/apps/examples/cartpole.yaml")


@builds_again
def test_a_project_that_fetches_troupe_builds_its_plugin(lab):
    project = shutil.copytree(EXAMPLES / "objective", lab.folder / "project")
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    fetch = f"""include(FetchContent)
        FetchContent_Declare(troupe GIT_REPOSITORY file://{ROOT} GIT_TAG {commit})
        FetchContent_MakeAvailable(troupe)"""
    lists = project / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("find_package(troupe REQUIRED)", fetch))
    build = project / "build"
    call("cmake", "-G", "Ninja", "-B", build, cwd=project)
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert not (build / "CPackConfig.cmake").exists()
    call("ninja", "-n", cwd=build)

    # ccache cannot serve a build of another layout, and compiling Troupe again takes many minutes.
    # So the library is the one under test, and of Troupe's sources only one is compiled here.
    shutil.copy(BUILD / "libtroupe.so", build / "_deps/troupe-build")
    commands = call("ninja", "-t", "commands", "bowl", cwd=build).splitlines()
    (own,) = (line for line in commands if line.endswith("/python_files.cpp"))
    assert " -O2 " in own
    for line in commands:
        if line == own or "--cpp_out" in line or "bowl" in line:
            call("sh", "-c", line, cwd=build)
    result = lab.run(file=project / "experiment.yaml")
    assert np.load(result["train"]["parameters_file"]) == pytest.approx(3, abs=0.15)
