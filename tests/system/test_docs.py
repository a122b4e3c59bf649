"""The manual: its examples run as they are written, and its links lead somewhere.

A code block whose first line is `# NAME` is that file, and each line of an `sh` block is a command.
Each section of the README and of the guides that has a block needs a test, which must account for
all of them.
"""

import ast
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from harness import BUILD, EXAMPLES, ROOT, Process, free_port
from python_scripts import lines_of

GUIDES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/from-*.md"))]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)

# Word for word, so that whoever changes one thinks of trying it.
NOT_RUN = {
    "tools/build": "test_sdk.py builds a fresh clone",
    "sudo cmake --install build": "needs root; test_sdk.py installs into a prefix",
    "tools/test --all": "is what runs this",
    "cmake -B build && cmake --build build": "is slow; test_sdk.py builds that example",
    "sudo apt install python3-torch python3-sklearn": "needs root; tools/test installs them",
    "torchrun --nproc-per-node 2 train.py": "is not Troupe, and listens on a fixed port",
}
TESTED = set()


def blocks_of(page):
    """Yields each code block's heading, language and text."""
    heading, *pieces = BLOCK.split((ROOT / page).read_text())
    heading = HEADING.findall(heading)[-1]
    for language, text, prose in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        yield heading, language, text
        heading = [heading, *HEADING.findall(prose)][-1]


class Example:
    """One section's blocks, in a folder that has its files and those of the sections above it."""

    def __init__(self, lab, page, heading):
        self.lab, self.state = lab, ""
        self.commands, self.fragments, self.unused = [], [], {}
        blocks = list(blocks_of(page))
        while blocks[-1][0] != heading:
            blocks.pop()
        for section, language, text in blocks:
            if named := re.match(r"# (\S+\.\w+)\n", text):
                lab.write(named[1], text)
            if section != heading:
                continue
            if named:
                self.unused[named[1]] = text
            elif language == "sh":
                self.commands += [line.partition(" #")[0].strip() for line in text.splitlines()]
            else:
                self.fragments.append(text)
        shutil.copytree(
            EXAMPLES,
            lab.folder / "apps/examples",
            ignore=shutil.ignore_patterns("build", "troupe-runs", "checkpoints", "inlining"),
        )
        lab.environment["PATH"] = f"{BUILD}:{lab.environment['PATH']}"
        lab.binary = "bash"

    def next(self, beginning, changes=()):
        """The next command. `changes` replace what only a reader has, such as a host's name."""
        while (command := self.commands.pop(0)).startswith(("cd ", "export ")):
            self.state += f"{command} && "
        assert command.startswith(beginning)
        for old, new in dict(changes).items():
            assert old in command
            command = command.replace(old, new)
        return command

    def note_use(self, text):
        for name in [name for name in self.unused if name in text]:
            self.note_use(self.unused.pop(name, ""))

    def shell(self, command):
        self.note_use(command)
        self.lab.started.append(Process(self.lab, ["-c", f"{self.state}exec {command}"]))
        return self.lab.started[-1]

    def start(self, beginning, changes=()):
        return self.shell(self.next(beginning, changes))

    def run(self, beginning, changes=()):
        """Runs the next command, which must succeed, and returns its stdout."""
        return "\n".join(lines_of(self.start(beginning, changes)))

    def skip(self, beginning):
        command = self.next(beginning)
        assert command in NOT_RUN
        return command

    def ask(self, words):
        """For a test's own questions to Troupe."""
        return self.shell(f"troupe {words} --json").finish()

    def start_cluster(self):
        """Runs the three commands that make one, on loopback. Returns the change for its users."""
        coordinator = self.start("troupe coordinator", {"0.0.0.0:7470": "127.0.0.1:0 --json"})
        address = {"HOST:7470": coordinator.expect(r"Listening on (\S+),")[1]}
        self.run("scp", {"scp HOST:": "cp ~/"})
        self.start("troupe worker", address).expect("joined")
        return address


@pytest.fixture
def example(request, lab):
    failures = request.session.testsfailed
    example = Example(lab, *request.param)
    yield example
    if request.session.testsfailed == failures:
        left = [*example.commands, *example.fragments, *example.unused]
        assert not left, "the test neither runs nor checks these"


def section(page, heading):
    TESTED.add((page, heading))
    return pytest.mark.parametrize("example", [(page, heading)], indirect=True, ids=[page])


def test_every_section_with_an_example_has_a_test():
    assert {(page, block[0]) for page in GUIDES for block in blocks_of(page)} <= TESTED


# ---- The README


@section("README.md", "Troupe")
def test_the_first_screen_gets_both_languages_running(example, lab):
    for command in ("tools/build", "sudo cmake", "tools/test"):
        example.skip(command)
    assert example.run("troupe python") == "328350"
    example.skip("cmake")
    built = BUILD / "tests/examples/parameter_server"
    (lab.folder / "apps/examples/parameter_server/build").symlink_to(built)
    weights = example.start("troupe run", {"run": "run --json"}).finish()["actor"]["result"]
    assert weights["values"] == pytest.approx([2, -3])


def test_the_wheel_runs_the_readmes_example_as_an_ordinary_user(namespaces, lab, request):
    # Not below the lab's folder, which only its owner may enter.
    folder = Path(subprocess.check_output(["mktemp", "-d", "-p", "/tmp"], text=True).strip())
    request.addfinalizer(lambda: subprocess.run(["rm", "-rf", folder], check=True))
    variables = lab.environment | {"TROUPE_PROGRAM": str(lab.binary)}
    build = ["/usr/bin/pip", "wheel", "-q", "--no-index", "--no-deps", "-w", folder]
    subprocess.run([*build, ROOT / "apps/python"], env=variables, check=True)
    source = next(text for _, language, text in blocks_of("README.md") if language == "python")
    (folder / "example.py").write_text(source)
    subprocess.run(["chown", "-R", "nobody", folder], check=True)
    steps = """
        python3 -m venv --system-site-packages --without-pip env && . env/bin/activate &&
        python -m pip install -q --no-index troupe-*.whl &&
        python example.py && troupe status example.py"""
    variables = lab.environment | {"HOME": str(folder), "TMPDIR": "/tmp"}
    said = subprocess.check_output(
        ["bash", "-c", steps], cwd=folder, env=variables, user="nobody", text=True
    )
    assert said.startswith("328350\n")
    assert "succeeded" in said


@section("README.md", "Train without a gradient")
def test_training_finds_the_optimum(example, lab):
    example.run("troupe run fit.yaml")
    path = re.search(r"`(troupe-runs/\S+\.npy)`", (ROOT / "README.md").read_text())[1]
    assert np.load(lab.folder / path) == pytest.approx(3, abs=0.2)
    example.run("troupe run")
    report = example.ask("status cartpole")["train"]["report"]
    assert report["mean_return_of_100_fresh_episodes"] >= 475


@section("README.md", "Launch a PyTorch job")
def test_the_launched_script_learns_the_digits(torch, example, lab):
    example.skip("sudo apt")
    assert float(example.run("troupe launch").rpartition("accuracy: ")[2]) > 0.85
    assert (lab.folder / "checkpoints").is_dir()


@section("README.md", "Tune any command")
def test_the_search_finds_a_rate_and_the_dashboard_opens(example, lab):
    lab.write(
        "train.py",
        "import math, sys\nprint('val_loss:', (math.log10(float(sys.argv[2])) + 3) ** 2)",
    )
    example.run("troupe run")
    search = example.ask("status search")["tune"]
    assert len(search["trials"]) == 50
    assert search["best"]["params"]["lr"] == pytest.approx(1e-3, rel=0.5)
    assert search["run_best"]["value"] == search["best"]["value"]
    dashboard = example.start("troupe dashboard", {"dashboard": "dashboard --http 0"})
    with build_opener(ProxyHandler({})).open(dashboard.expect(r"Dashboard: (\S+)")[1]) as page:
        assert b"<html" in page.read()


@section("README.md", "Use more machines")
def test_training_runs_on_a_cluster_and_the_other_files_are_valid(example, lab):
    address = example.start_cluster()
    result = example.start("troupe run", address | {"run": "run --json"}).finish()
    assert np.load(result["train"]["parameters_file"]) == pytest.approx(3, abs=0.2)

    # These need Slurm and GPUs. Without a file of settings, Slurm's commands would ask DNS.
    lab.write("slurm.conf", "")
    lab.environment["SLURM_CONF"] = str(lab.folder / "slurm.conf")
    lab.write("slurm.yaml", (lab.folder / "fit.yaml").read_text() + example.fragments.pop())
    assert "--partition=gpu" in example.ask("run --dry-run slurm.yaml")["pool"]["submission"]
    lab.write("train.py", "")
    assert len(example.ask("run --dry-run sweep.yaml")["tune"]["candidates"]) == 2


# ---- The guides

TOP_WORDS = "[('to', 4000), ('or', 2000)]"


@section("docs/from-ray.md", "Coming from Ray")
def test_the_ray_program_runs_as_it_is_and_with_one_line_changed(example, lab):
    assert example.run("troupe python --as-ray") == TOP_WORDS
    assert "succeeded" in example.run("troupe status")
    source = (lab.folder / "words.py").read_text()
    lab.write("moved.py", source.replace("import ray", "import troupe as ray"))
    assert lines_of(example.shell("troupe python moved.py")) == [TOP_WORDS]


@section("docs/from-ray.md", "On a cluster")
def test_the_ray_program_runs_on_a_cluster(example, lab):
    assert example.run("troupe python --as-ray", example.start_cluster()) == TOP_WORDS
    assert not (lab.folder / "troupe-runs").exists()


@section("docs/from-optuna.md", "Coming from Optuna")
def test_the_ported_objective_is_minimised(example, lab):
    # Optuna is not installed. Its script is only parsed, and must compute what the port does.
    def formula(source):
        return [ast.dump(one) for one in ast.walk(ast.parse(source)) if type(one) is ast.Return]

    port = (lab.folder / "search.py").read_text()
    assert formula(example.unused.pop("with_optuna.py")) == formula(port)
    best = ast.literal_eval(example.run("troupe python"))
    assert best["x"] == pytest.approx(2, abs=1)
    assert best["act"] in example.run("troupe best")


@section("docs/from-optuna.md", "Pruning")
def test_poor_trials_are_stopped_early(example):
    assert 0 < int(example.run("troupe python").split()[0]) < 16


@section("docs/from-optuna.md", "Keeping your trials")
def test_a_search_goes_on_from_optunas_file(example, lab):
    times = "2026-01-01 10:00:00.000001,2026-01-01 10:00:00.000901,0 days 00:00:00.000900"
    lab.write(
        "optuna.csv",
        ",number,value,datetime_start,datetime_complete,duration,"
        "params_act,params_layers,params_x,state\n"
        f"0,0,12.0,{times},tanh,1,5.0,COMPLETE\n1,1,0.0,{times},relu,3,2.0,COMPLETE\n",
    )
    assert example.run("troupe python") == "12 trials, of which the best has 0.0"


@section("docs/from-torchrun.md", "Coming from torchrun")
def test_launch_takes_torchruns_command(torch, example):
    command = example.skip("torchrun").replace("torchrun", "troupe launch")
    assert example.run(command).endswith("2 ranks learnt 3.00")
    assert "succeeded" in example.run("troupe status")
    assert "2 ranks learnt 3.00" in example.run("troupe logs")


@section("docs/from-torchrun.md", "On several hosts")
def test_two_launchers_train_together(torch, example):
    command = example.next("troupe launch", {"host1:29400": f"127.0.0.1:{free_port()}"})
    launchers = [example.shell(command) for _ in range(2)]
    assert "4 ranks learnt 3.00" in [line for one in launchers for line in lines_of(one)]


@section("docs/from-torchrun.md", "What you can add")
def test_launch_records_the_loss(torch, example):
    assert example.run("troupe launch").endswith("2 ranks learnt 3.00")
    assert example.ask("status train")["job"]["recorded"]["loss"] < 1e-6


# ---- What reference pages open with


@section("docs/tasks.md", "Tasks and actors in Python")
def test_the_first_tasks(example):
    assert json.loads(example.run("troupe python")) == [3, 1.9]
    assert "succeeded" in example.run("troupe status")


@section("docs/functions.md", "Tuning Python functions")
def test_the_first_tuned_function(example):
    assert float(example.run("troupe python").split()[-1]) < 1.5
    assert "val_loss" in example.run("troupe best")


@section("docs/python.md", "The Python package in jobs")
def test_the_first_reports_and_checkpoints(example):
    example.run("troupe launch")
    assert "loss" in example.run("troupe status")
    job = example.ask("status train")["job"]
    assert (job["step"], job["checkpoint"]["step"]) == (200, 200)


# ---- Links


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them: a heading that repeats is numbered."""
    anchors = []
    for heading in HEADING.findall(prose_of(page)):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading)
        anchors.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    earlier = [anchors[:place].count(anchor) for place, anchor in enumerate(anchors)]
    return {f"{one}-{count}" if count else one for one, count in zip(anchors, earlier, strict=True)}


def links_of(page):
    """Yields the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links_of(PAGES[0])}
