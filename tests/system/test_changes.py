"""Results of different code are not mixed, and what a run writes itself is no change."""

import json
import os
import shutil
import subprocess
import tarfile
import time

import pytest
from harness import ROOT, TROUPE, until, wait_until

TUNE = {"space": {"x": {"low": 0, "high": 1}}, "metric": "loss", "parallel": 1}


def put(lab, files):
    for name, text in files.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        lab.write(name, text)


def search(lab, command, trials, top=(), flags=(), name="test", **tune):
    """Raises `trials` in the experiment's file, as a user would."""
    lab.job(command, {"tune": TUNE | {"trials": trials} | tune} | dict(top), name)
    return lab.run(*flags, file=f"{name}.json")


PROJECT = {
    "train.py": "import pkg.model\nprint('loss:', pkg.model.LOSS)\n",
    "pkg/model.py": "LOSS = 1\n",
    "conf/optimizer/adam.yaml": "lr: 1\n",
    "x.yaml": "a: 1\n",
    "vocab.txt": "a\n",
    "sub/words.txt": "a\n",
}


@pytest.mark.parametrize(
    "command, top, edited",
    [
        (["python3", "-m", "train", "{x}"], {}, "train.py"),
        (["python3", "-m", "train", "{x}"], {}, "pkg/model.py"),
        (["python3", "train.py", "{x}"], {}, "conf/optimizer/adam.yaml"),
        (["python3", "train.py", "{x}", "--config=x.yaml"], {}, "x.yaml"),
        (["python3", "train.py", "{x}", "data.vocab=vocab.txt"], {}, "vocab.txt"),
        (["python3", "train.py", "{x}", "--data", "sub"], {}, "sub/words.txt"),
        ("true; python3 train.py {x} <'vocab.txt' | cat", {}, "vocab.txt"),
        (["sh", "-c", "cd sub && cat words.txt; echo loss: {x}"], {}, "sub/words.txt"),
        (["python3", "train.py", "{x}"], {"env": {"VOCAB": "vocab.txt"}}, "vocab.txt"),
        (["python3", "train.py", "{x}"], {"files": ["."]}, "vocab.txt"),
    ],
)
def test_a_search_is_not_extended_after_an_edit(lab, command, top, edited):
    put(lab, PROJECT)
    search(lab, command, 1, top)
    (lab.folder / edited).touch()
    assert search(lab, command, 2, top)["id"] == "test@1"
    lab.write(edited, PROJECT[edited].replace("1", "2").replace("a\n", "b\n").replace("'", '"'))
    assert search(lab, command, 3, top)["id"] == "test@2"
    assert f"test@1 is not extended, because:\n  the file {edited} changed\n" in lab.stderr


def test_a_file_that_a_choice_names_counts_and_a_change_can_be_accepted(lab):
    put(lab, {"sets/a.txt": "loss: 1\n", "sets/b.txt": "loss: 2\n"})
    space = {"name": ["a", "b"]}
    search(lab, ["cat", "sets/{name}.txt"], 1, space=space)
    lab.write("sets/b.txt", "loss: 0\n")
    run = search(lab, ["cat", "sets/{name}.txt"], 2, flags=["--accept-changes"], space=space)
    assert (run["id"], len(run["tune"]["trials"])) == ("test@1", 2)
    assert "test@1 goes on, although:\n  the file sets/b.txt changed\n" in lab.stderr


@pytest.mark.parametrize("command", ["python3 -m lib.train {x}", "python3 ../src/lib/train.py {x}"])
def test_code_outside_the_experiments_folder_counts(lab, command):
    put(lab, {"src/lib/train.py": "print('loss: 1')", "src/lib/layers/a.py": "", "runs/keep": ""})
    lab.environment["PYTHONPATH"] = str(lab.folder / "src")
    search(lab, command, 1, name="runs/test")
    lab.write("src/lib/layers/a.py", "A = 1")
    assert search(lab, command, 2, name="runs/test")["id"] == "test@2"
    assert "the file ../src/lib/layers/a.py changed" in lab.stderr


WRITER = """
import os, pathlib, random, sys
os.chdir(os.environ["HOME"])
for name in ["train.log", "hparams.yaml", "checkpoints/last.ckpt", "stats/dump.yaml", "calls",
             "work/settings.py",
             f"lightning_logs/version_{sys.argv[1]}/hparams.yaml",
             f"outputs/{sys.argv[1]}/.hydra/config.yaml", "model.pt", "table.csv"]:
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(f"value: {random.random()}")
print("loss:", sys.argv[1])
"""


@pytest.mark.parametrize("top", [{}, {"files": ["."]}], ids=["in place", "with files"])
def test_what_a_job_writes_is_no_change(lab, top):
    put(lab, {"train.py": WRITER, "all.txt": "from a run by hand", "model.pt": "likewise"})
    command = "python3 train.py {x} --out model.pt table.csv | tee -a all.txt"
    for trials in (1, 2, 3):
        assert search(lab, command, trials, top)["id"] == "test@1", lab.stderr
        lab.job(["echo", str(trials)], name="another")
    (lab.folder / "checkpoints/last.ckpt").unlink()
    assert search(lab, command, 4, top)["id"] == "test@1", lab.stderr
    assert search(lab, command, 1, top, ["--fresh"])["id"] == "test@2"
    assert search(lab, command, 2, top)["id"] == "test@2", lab.stderr


def test_a_killed_run_tells_its_own_output_from_edits(lab):
    put(lab, {"table.csv": "old\n", "data.csv": "1\n", "x.yaml": "a: 1\n"})
    lab.write("job.sh", f'echo row >> "$1"; echo loss: 1; [ "$2" = 1 ] && exit; {until("go")}')
    tune = {"space": {"i": [1, 2]}, "metric": "loss", "parallel": 1}
    lab.job(["sh", "job.sh", "table.csv", "{i}", "data.csv", "x.yaml"], {"tune": tune})
    running = lab.start_run()
    wait_until(lambda: list(lab.folder.glob("troupe-runs/*/*/logs/1/*")), "the second trial")
    running.expect("trial 0")
    lab.write("x.yaml", "a: 2\n")
    running.kill()
    wait_until(lambda: not lab.processes(), "its job to end")
    lab.start("status").finish()
    lab.write("data.csv", "2\n")
    changes = lab.run(status=2)["error"].splitlines()[1:-1]
    assert changes == ["  the file data.csv changed", "  the file x.yaml changed"]


TRAIN = "from m import K\nprint('loss:', K)\n"
RUN = ["python3", "-B", "train.py", "{x}"]
WRAPPED = ["bash", "run.sh", "{x}"]


@pytest.mark.parametrize(
    "command, top, text",
    [
        (WRAPPED, {}, "python3 ../src/train.py $1"),
        (WRAPPED, {}, 'cd "$(dirname "$0")/../src" && python3 \\\n train.py'),
        (
            WRAPPED,
            {},
            'R="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"; python3 $R/src/train.py',
        ),
        (WRAPPED, {}, "export PYTHONPATH=../src${PYTHONPATH:+:$PYTHONPATH}\npython3 train.py"),
        (RUN, {"setup": "export PYTHONPATH=$PWD/../src"}, ""),
        (RUN, {"setup": "source run.sh"}, 'export PYTHONPATH="$PYTHONPATH:$(pwd)/../src"'),
    ],
)
def test_code_that_a_shell_script_reaches_counts(lab, command, top, text):
    put(lab, {"src/m.py": "K = 1", "src/train.py": TRAIN, "a/train.py": TRAIN, "a/run.sh": text})
    search(lab, command, 1, top, name="a/test")
    lab.write("src/m.py", "K = 22")
    assert search(lab, command, 2, top, name="a/test")["id"] == "test@2"
    assert "because:\n  the file ../src/m.py changed\n" in lab.stderr


@pytest.mark.parametrize(
    "lines, module, edited",
    [
        ("sys.path.append('..')", "m", "../m.py"),
        ("sys.path.append('../common')", "m", "../common/m.py"),
        ("sys.path += ['x', os.path.join(os.pardir, 'common')]", "m", "../common/m.py"),
        ("sys.path.insert(0, os.path.dirname(os.path.dirname(\n__file__)))", "m", "../m.py"),
        ("R = Path(__file__).parents[1]\nsys.path.append(str(R))", "common.m", "../common/m.py"),
        ("", "linked.m", "linked/m.py"),
    ],
)
def test_code_that_python_reaches_counts_but_not_its_neighbours(lab, lines, module, edited):
    source = f"import os, sys\nfrom pathlib import Path\n{lines}\nfrom {module} import K\n"
    put(lab, {"m.py": "K = 1", "common/m.py": "K = 1", "other/b.py": "", "plot.py": ""})
    put(lab, {"a/train.py": source + "print('loss:', K)"})
    if not lines:
        (lab.folder / "a/linked").symlink_to("../common")
        (lab.folder / "a/up").symlink_to("..")
    search(lab, RUN, 1, name="a/test")
    put(lab, {f"a/{edited}": "K = 22", "other/b.py": "B = 1", "plot.py": "B = 1"})
    assert search(lab, RUN, 2, name="a/test")["id"] == "test@2"
    assert f"because:\n  the file {edited} changed\nWith --accept" in lab.stderr


def test_data_that_nothing_names_counts_but_not_what_lies_around_it(lab):
    put(lab, {"data/set/val.bin": "1" * 300_000, "data/index": "", "notes.txt": "", "out/a.pt": ""})
    lab.write("job.sh", "echo $1 > data/index; echo loss: $1")
    command = ["sh", "job.sh", "{x}"]
    search(lab, command, 1)
    put(lab, {"data/new.bin": "", "notes.txt": "more", "out/a.pt": "of another run"})
    assert search(lab, command, 2)["id"] == "test@1", lab.stderr
    lab.write("data/set/val.bin", "2" * 300_000)
    assert search(lab, command, 3)["id"] == "test@2"
    assert "because:\n  the file data/set/val.bin changed\nWith --accept" in lab.stderr


@pytest.mark.parametrize(
    "edited, accepts, standing",
    [("lib/k.sh", False, False), ("conf/k.yaml", True, False), ("lib/k.sh", False, True)],
)
def test_an_edit_stops_a_search_until_it_is_undone_or_accepted(
    lab, request, edited, accepts, standing
):
    flags = []
    if standing:
        coordinator = request.getfixturevalue("coordinator")
        coordinator.add_worker("node")
        flags = coordinator.flags
    put(lab, {edited: "K=1"})
    command = f"echo >> began; [ {{x}} = 1 ] || {until('go')}; . ./$(ls */k.*); echo loss: $K"
    lab.job(command, {"tune": TUNE | {"space": {"x": [1, 2, 3]}, "searcher": "grid"}})
    running = lab.start_run(*flags)
    lab.await_lines("began", 2)
    lab.write(edited, "K=2")
    assert f"{edited} changed while" in running.finish(1)["error"]
    assert len(lab.lines("began")) == 2
    lab.write("go", "")
    assert f"the file {edited} changed" in lab.run(*flags, status=2)["error"]
    if not accepts:
        lab.write(edited, "K=1")
    run = lab.run(*flags, *["--accept-changes"] * accepts)
    assert run["id"].endswith("test@1")
    assert [trial["value"] for trial in run["tune"]["trials"]] == [1, 1 + accepts, 1 + accepts]


def test_source_that_a_job_writes_does_not_stop_its_search(lab):
    names = ["params.py", "conf/used.yaml", "made.yaml", "saved/state.yaml", "gen.py"]
    put(lab, dict.fromkeys(names, "# from a run by hand"))
    source = """import sys, time
for name in ["params.py", "conf/used.yaml", "saved/state" + ".yaml"]:
    open(name, "w").write("# " + sys.argv[1])
time.sleep(0.4)  # Long enough to be looked at.
print("loss: 1")
"""
    lab.write("train.py", source)
    command = "echo {x} > made.yaml; echo {x} > gen.py; python3 train.py {x} --config made.yaml"
    assert search(lab, command, 2)["status"] == "succeeded"


@pytest.mark.parametrize("tuned", [False, True])
def test_a_corpus_counts_by_content_and_an_objective_by_its_imports(lab, tuned):
    put(lab, {"items/a": "1", "items/b": "2", "helper.py": "SCALE = 1"})
    source = "import helper\ndef f(x, seed, item): return helper.SCALE * float(open(item).read())"
    params = {"function": "objective.py:f", "items": ["items/*"]}
    top = (
        {"tune": {"space": {"train.sigma": {"low": 0.1, "high": 1}}, "trials": 1}} if tuned else {}
    )
    lab.python(source, params, top | {"pool": {"workers": 1}}, generations=1, population=2)
    budget = "tune.trials" if tuned else "train.generations"
    lab.run()
    for version, (name, text) in enumerate([("items/a", "3"), ("helper.py", "SCALE = 22")], 2):
        lab.write(name, text)
        assert lab.run(settings={budget: version})["id"] == f"test@{version}"
        assert f"because:\n  the file {name} changed\n" in lab.stderr


def test_a_built_in_objective_does_not_depend_on_the_source_beside_it(lab):
    lab.write("plot.py", "")
    lab.experiment("sphere", {"dimension": 2}, generations=1)
    lab.run()
    lab.write("plot.py", "A = 1")
    assert lab.run(settings={"train.generations": 2})["id"] == "test@1"


def test_data_and_environments_beside_the_source_are_not_read(lab):
    put(lab, {"src/model/a.py": "", "env/pyvenv.cfg": "", "env/b.py": "", "src/data/c/keep": ""})
    for number in range(5000):
        os.link(lab.folder / "src/data/c/keep", lab.folder / f"src/data/c/{number}.jpg")
    with (lab.folder / "huge.bin").open("wb") as sparse:
        sparse.truncate(1 << 40)
    command = ["echo", "loss:", "{x}", "huge.bin", "src/data"]
    began = time.monotonic()
    search(lab, command, 1)
    assert time.monotonic() - began < 30
    put(lab, {"env/b.py": "B = 1", "src/model/a.py": "A = 1"})
    search(lab, command, 2)
    assert "because:\n  the file src/model/a.py changed\nWith --accept" in lab.stderr


def test_a_large_folder_of_files_is_named_as_a_whole(lab):
    put(lab, {f"data/{number}": "" for number in range(2500)})
    lab.job("echo > {output_dir}/made; exit 1", {"files": ["data"]})
    lab.run(status=1)
    assert (lab.folder / "troupe-runs/test/test@1/summary").stat().st_size < 10_000
    lab.run(status=1)
    lab.write("data/7", "new")
    assert "\n  files in data/ changed\n" in lab.run(status=2)["error"]


def test_another_checkout_is_not_taken_for_the_running_one(lab, coordinator):
    coordinator.add_worker("node")
    for checkout in ("one", "two"):
        put(lab, {f"{checkout}/data": checkout})
        lab.job(f"echo >> began; {until('never')}", name=f"{checkout}/train")
    coordinator.ask("run", "one/train.json", "--detach")
    lab.await_lines("one/began")
    error = coordinator.ask("run", "two/train.json", status=2)["error"]
    assert f"folder was {lab.folder}/one and is now {lab.folder}/two" in error
    assert coordinator.ask("run", "one/train.json", "--detach")["id"].endswith("train@1")


def test_another_checkout_does_not_resume_a_shared_folder_but_a_copy_does(lab):
    put(lab, {"one/data": "1", "two/data": "2"})
    for checkout in ("one", "two"):
        lab.job("echo > {output_dir}/made; exit 1", name=f"{checkout}/train")
    lab.run("--dir=one/runs", file="one/train.json", status=1)
    assert "folder was" in lab.run("--dir=one/runs", file="two/train.json", status=2)["error"]
    shutil.copytree(lab.folder / "one", lab.folder / "copy")
    assert lab.run("--dir=copy/runs", file="copy/train.json", status=1)["id"] == "train@1"


def test_changed_settings_are_named_with_their_values_but_for_secrets(lab):
    top = {"env": {"KEY": "old-secret"}, "setup": "true old-secret"}
    tune = {"space": {"x": {"low": 0, "high": 1, "type": "int"}}}
    lab.job("[ {x} = 0 ]", top | {"tune": tune})
    lab.run(status=1)
    settings = {"env.KEY": "new-secret", "setup": "true new-secret", "tune.space.x.high": 5}
    assert lab.run(status=2, settings=settings)["error"].splitlines()[1:4] == [
        "  env.KEY changed",
        "  setup changed",
        "  tune.space.x.high was 1.0 and is now 5.0",
    ]
    assert "secret" not in lab.stderr


def repeat_best(lab, more=""):
    command = lab.start("best", "test").finish()["best"]["command"]
    environment = lab.environment | {"PATH": f"{TROUPE.parent}:{lab.environment['PATH']}"}
    return subprocess.check_output(command + more, shell=True, cwd=lab.folder, env=environment)


@pytest.mark.parametrize("hidden", [False, True], ids=["--set", "--set-from"])
def test_the_best_command_of_a_training_keeps_the_overrides(lab, hidden):
    source = "def f(x, seed): return float(x.sum()) + len(os.environ['WORD'])"
    lab.python(source, top={"pool": {"workers": 1}, "tune": {"space": {"train.sigma": [0.1, 0.2]}}})
    overrides = ["train.generations=2", "env.WORD=it's $a b"]
    lab.write("overrides", json.dumps(overrides))
    flags = ["--set-from", "overrides"] if hidden else [f"--set={word}" for word in overrides]
    best = lab.run(*flags)["tune"]["best"]
    again = json.loads(repeat_best(lab, " --json"))["train"]
    assert (again["generations"], again["reward"]) == (2, best["value"])


@pytest.mark.parametrize("setup", ["", "source ./more"])
def test_the_best_command_of_a_job_has_its_variables_and_its_folder(lab, setup):
    put(lab, {"project/more": "export MORE=yes", "project/show": 'echo "$WORD|$X|$MORE"'})
    top = {"env": {"WORD": "it's $(a) b", "X": "{x}"}, "setup": setup}
    command = "sh show; echo loss: $X"
    search(lab, command, 2, top, name="project/test", space={"x": [2, 1]})
    assert repeat_best(lab).decode() == f"it's $(a) b|1|{'yes' * bool(setup)}\nloss: 1\n"


@pytest.mark.parametrize(
    "name, budget, edited",
    [
        ("copied", "tune.trials", "key"),
        ("module", "tune.trials", "train.py"),
        ("corpus", "train.generations", "items/a"),
    ],
)
def test_a_run_of_the_first_release_goes_on_and_is_checked_from_then_on(lab, name, budget, edited):
    """The archive has a folder in which 0.1.0 ran each of its three experiments."""
    with tarfile.open(ROOT / "tests/releases/inputs/0.1.0.tar.gz") as archive:
        archive.extractall(lab.folder)
    assert lab.run(file=f"{name}.yaml", settings={budget: 3})["id"] == f"{name}@1"
    lab.write(edited, (lab.folder / edited).read_text().replace("\n", " "))
    assert lab.run(file=f"{name}.yaml", settings={budget: 4})["id"] == f"{name}@2"
    assert f"the file {edited} changed" in lab.stderr
