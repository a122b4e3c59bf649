"""Learning an inlining policy, against the real clang."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from harness import TROUPE, sha, wait_until

SOURCES = {
    "lib/words.cpp": """
#include <map>
#include <string>
int distinct(const char* const* words, int count) {
  std::map<std::string, int> seen;
  for (int i = 0; i < count; ++i) ++seen[words[i]];
  return static_cast<int>(seen.size());
}""",
    "lib/sums.c": """
int twice(int x) { return 2 * x; }
int mix(int a, int b) { return a > b ? twice(a) - b * 7 : twice(b) / (a | 1); }
int total(int n) { int sum = 0; while (n--) sum += mix(n, sum) + mix(3, n); return sum; }""",
    "lib/no calls.c": "const char* greeting = GREETING;",
    "app/main.cpp": """
#include <algorithm>
#include <cstdio>
#include <vector>
int distinct(const char* const* words, int count);
extern "C" int total(int n);
extern "C" const char* greeting;
int main(int argc, char** argv) {
  std::vector<int> values;
  for (int i = 1; i < 6; ++i) values.push_back(total(i) % 17);
  std::sort(values.begin(), values.end());
  std::printf("%s %d %d\\n", greeting, distinct(argv, argc), values.back());
}""",
}
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(small C CXX)
file(GLOB_RECURSE sources lib/* app/*)
add_executable(small ${sources})
target_compile_options(small PRIVATE -Oz -Wall -Werror)
target_compile_definitions(small PRIVATE "GREETING=\\"it's a b\\"")
"""
SHARED_BYTES = 50
DIMENSION = 10
MODULES = ["app/main", "lib/no calls", "lib/sums", "lib/words"]


def call(*words, **options):
    return subprocess.run(
        list(map(str, words)), check=True, capture_output=True, text=True, **options
    ).stdout


def configure(project, build, *options):
    compilers = ["-DCMAKE_C_COMPILER=clang-19", "-DCMAKE_CXX_COMPILER=clang++-19"]
    call("cmake", "-S", project, "-B", build, "-G", "Ninja", *compilers, *options)


def objects_of(build):
    call("ninja", "-C", build)
    folder = build / "CMakeFiles/small.dir"
    return {name: next(folder.glob(name.replace(" ", "_") + ".*.o")) for name in MODULES}


def build_with(policy, project, build):
    launcher = f"{TROUPE};cc;--policy;{policy};--"
    configure(project, build, *(f"-DCMAKE_{x}_COMPILER_LAUNCHER={launcher}" for x in ("C", "CXX")))
    return objects_of(build)


def sizes(file):
    """Berkeley text and executable sections, as binutils sees them."""
    sections = [line.split() for line in call("size", "-A", file).splitlines()]
    executable = sum(int(row[1]) for row in sections if row and row[0].startswith(".text"))
    return int(call("size", file).splitlines()[1].split()[0]), executable


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a project")
    for name, text in (SOURCES | {"CMakeLists.txt": PROJECT}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text + "\n")
    configure(folder, folder / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    result = call(TROUPE, "corpus", "extract", "build", "--json", cwd=folder)
    assert json.loads(result)["modules"] == MODULES
    assert not list((folder / "build/CMakeFiles/small.dir").rglob("*.o"))
    return folder


@pytest.fixture
def experiment(lab, project):
    shutil.copytree(project / "corpus", lab.folder / "corpus")

    def make(params=(), **train):
        params = {"corpus": "corpus"} | dict(params)
        defaults = {"generations": 3, "population": 8, "sigma": 0.3}
        lab.experiment("llvm_inlining", params, {"pool": {"workers": 2}}, **defaults | train)

    return make


def wrap_clang(lab, lines):
    lab.write("clang.sh", f'#!/bin/sh\n{lines}\nexec clang-19 "$@"\n')
    (lab.folder / "clang.sh").chmod(0o755)
    return {"clang": "./clang.sh"}


def scores(lab, policy, size):
    flags = ["--policy", policy, "--set", f"train.objective.params.size={size}"]
    items = lab.start("evaluate", "test.json", *flags).finish()["evaluate"]["items"]
    return {item["name"]: item for item in items}


@pytest.mark.parametrize("hidden", [[], [4]])
def test_a_policy_that_echoes_the_default_gives_the_objects_of_oz(lab, project, experiment, hidden):
    experiment({"hidden": hidden}, generations=1, optimizer={"params": {"lr": 0}})
    echoed = build_with(lab.run()["train"]["parameters_file"], project, lab.folder / "build")
    for name, stock in objects_of(project / "build").items():
        assert echoed[name].read_bytes() == stock.read_bytes()


def test_a_trained_policy_builds_what_it_was_scored_on(lab, project, experiment):
    experiment({"hidden": [3]}, optimizer={"params": {"lr": 0.3}}, generations=4, sigma=0.6)
    result = lab.run()
    assert sha(lab.run(settings={"pool.type": "threads", "pool.workers": 3})) == sha(result)
    policy = result["train"]["parameters_file"]
    text, executable = (scores(lab, policy, size) for size in ("text", "executable"))
    stock = objects_of(project / "build")
    built = build_with(policy, project, lab.folder / "build")
    # The modules share next to nothing, so their sizes are their objects'.
    for name in MODULES:
        for key, objects in [("baseline", stock), ("cost", built)]:
            scored = (text[name][key], executable[name][key])
            assert scored == pytest.approx(sizes(objects[name]), abs=SHARED_BYTES)
        assert np.less_equal(sizes(built[name]), sizes(stock[name])).all()
    assert any(item["cost"] < item["baseline"] for item in text.values())
    outputs = {call(build / "build/small", "a", "b", "a") for build in (project, lab.folder)}
    assert len(outputs) == 1
    assert outputs.pop().startswith("it's a b 3 ")


def test_a_module_of_generated_code_does_not_set_the_features_scale(lab, experiment):
    calls = "".join(f"step({number});" for number in range(5000))
    lab.write(
        "many.c", f"void use(int); void step(int x) {{ use(x); use(-x); }} void f() {{ {calls} }}"
    )
    words = ["clang-19", "-Oz", "-c", "many.c"]
    lab.write(
        "compile_commands.json",
        json.dumps([{"directory": ".", "file": "many.c", "arguments": words}]),
    )
    lab.start("corpus", "extract", "--output", "many").finish()
    for suffix in ("bc", "cmd"):
        shutil.copy(lab.folder / f"many/many.{suffix}", lab.folder / "corpus")
    lab.write("corpus/corpus_description.json", json.dumps({"modules": [*MODULES, "many"]}))
    experiment({"features": ["callee_users"]}, generations=1, sigma=0.01, corpus={"whole": True})
    with open(lab.run()["train"]["parameters_file"], "rb") as file:
        np.load(file)
        (mean,) = json.loads(np.load(file).item())["observations"]["mean"]
    # By call sites, it would be nearly log(5,000).
    assert mean < 5


def test_the_level_of_optimisation_and_the_choice_of_object_are_told(lab):
    lab.write("a.c", SOURCES["lib/sums.c"])
    words = ["clang-19", "-Oz", "-O3", "-c", "a.c", "-o", "a.o"]
    lab.write(
        "compile_commands.json", json.dumps([{"directory": ".", "file": "a.c", "arguments": words}])
    )
    lab.start("corpus", "extract").finish()
    assert "of 1 command is -O3" in lab.stderr
    np.save(lab.folder / "zeros.npy", np.zeros(DIMENSION))
    for flag, told in [
        ("-Oz", "a.o is the stock one, as the policy's is no smaller"),
        ("-flto", "the policy does not apply"),
    ]:
        command = [TROUPE, "cc", "--verbose", "--policy", "zeros.npy", "--", *words, flag]
        assert (
            told
            in subprocess.run(
                command, cwd=lab.folder, check=True, capture_output=True, text=True
            ).stderr
        )


def test_a_compiler_that_is_killed_half_way_changes_nothing(lab, experiment):
    experiment(wrap_clang(lab, ""), generations=1, population=4)
    expected = sha(lab.run())
    # A stand-in that asks about one call site, and dies.
    lab.write(
        "dies.py",
        """
import json, os, sys
base = next(word for word in sys.argv if "channel-base" in word).partition("=")[2]
names = open("features").read().split(",")
names += ["callee_basic_block_count", "cost_estimate", "callsite_cost"]
features = [{"name": name, "type": "int64_t", "shape": [1]} for name in names]
with open(base + ".out", "wb", 0) as out:
    out.write(json.dumps({"features": features}).encode() + b'\\n{"observation":0}\\n')
    out.write(bytes(8 * len(names)) + b"\\n")
open(base + ".in", "rb", 0).read(8)
os.kill(os.getpid(), 9)
""",
    )
    with open(lab.folder / "troupe-runs/test/test@1/parameters.npy", "rb") as file:
        np.load(file)
        lab.write("features", json.loads(np.load(file).item())["layout"].rpartition("=")[2])
    wrap_clang(lab, 'case "$*" in *sums.bc*) mkdir once && exec python3 dies.py "$@";; esac')
    assert sha(lab.run()) == expected
    assert (lab.folder / "once").exists()


def test_bad_modules_are_named_and_set_aside(lab, experiment):
    corpus = lab.folder / "corpus"
    command = (corpus / "lib/sums.cmd").read_bytes()
    bad = {
        "missing": "missing.bc is missing",
        "damaged": "exited with status 1: ",
        "commandless": "commandless.cmd is damaged",
        "unoptimised": "without optimisation",
        "crashes": "was killed by SIGSEGV",
        "hangs": "timed out after 1 s",
    }
    for name in bad:
        shutil.copy(corpus / "lib/sums.bc", corpus / f"{name}.bc")
        (corpus / f"{name}.cmd").write_bytes(command)
    (corpus / "missing.bc").unlink()
    (corpus / "damaged.bc").write_bytes((corpus / "damaged.bc").read_bytes()[:900])
    (corpus / "commandless.cmd").write_bytes(b"")
    (corpus / "unoptimised.cmd").write_bytes(command.replace(b"-Oz", b"-O0"))
    modules = {"modules": ["lib/sums", *bad]}
    (corpus / "corpus_description.json").write_text(json.dumps(modules))
    trouble = 'case "$*" in *crashes.bc*) kill -SEGV $$;; *hangs.bc*) sleep 600;; esac'
    experiment(wrap_clang(lab, trouble), timeout=1)
    result = lab.run()
    assert sha(result)
    errors = {item["name"]: item["error"] for item in result["train"]["set_aside"]}
    assert errors.keys() == bad.keys()
    for name, cause in bad.items():
        assert cause in errors[name]
        assert f"{name} is set aside" in lab.stderr


@pytest.mark.parametrize(
    ("clang", "message"),
    [
        ("gcc", "gcc has no interactive inliner channel"),
        ("true", "true has no interactive inliner channel"),
        ("clang-0", "cannot run 'clang-0'"),
    ],
)
def test_a_compiler_without_the_channel(lab, experiment, clang, message):
    experiment({"clang": clang})
    assert message in lab.run(status=1)["error"]


@pytest.mark.parametrize(
    ("features", "status", "message"),
    [(["last_cal"], 1, "did you mean 'last_call'"), (["last_call"] * 2, 2, "is there twice")],
)
def test_a_slip_in_the_features_is_named(lab, experiment, features, status, message):
    experiment({"features": features})
    assert message in lab.run(status=status)["error"]


def test_a_folder_that_is_no_corpus(lab):
    lab.experiment("llvm_inlining", {"corpus": "."})
    assert "troupe corpus extract" in lab.run(status=2)["error"]
    lab.write("corpus_description.json", '{"modules": ["a"')
    assert "corpus_description.json is damaged" in lab.run(status=2)["error"]


def compile_with(lab, policy, *words, **options):
    return subprocess.run(
        [TROUPE, "cc", "--policy", policy, "--", *words],
        cwd=lab.folder,
        env=lab.environment,
        capture_output=True,
        text=True,
        check=False,
        **options,
    )


def test_a_policy_from_another_feature_set(lab, experiment):
    experiment(generations=1)
    with open(lab.run()["train"]["parameters_file"], "rb") as file:
        content = file.read()
    (lab.folder / "other.npy").write_bytes(content.replace(b"caller_users", b"caller_likes"))
    error = lab.start("evaluate", "test.json", "--policy", "other.npy").finish(2)["error"]
    assert re.search(
        r'it has "features=last_call,\S*caller_likes\S*external" where .*caller_users', error
    )
    np.save(lab.folder / "bare.npy", np.load(lab.folder / "other.npy"))
    for policy, message in [
        ("other.npy", "needs the feature 'caller_likes'"),
        ("bare.npy", "which features"),
    ]:
        refused = compile_with(lab, policy, "clang-19", "--version")
        assert (refused.returncode, refused.stdout) == (2, "")
        assert message in refused.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["-Oz", "-S", "-o", "-", "-x", "c", "-"],
        ["-O0", "-S", "-o", "-", "a.c"],
        ["-E", "a.c"],
        ["-Oz", "-Werror", "-shared", "-fPIC", "a.c", "b.c", "-o", "both.so"],
        ["-Oz", "-c", "none.c", "--json"],
        ["--version"],
    ],
)
@pytest.mark.usefixtures("project")
def test_cc_behaves_as_the_compiler_does(lab, words):
    source = SOURCES["lib/sums.c"]
    lab.write("a.c", source)
    lab.write("b.c", "static int one(void) { return 1; } int two(void) { return one() + one(); }")
    np.save(lab.folder / "zeros.npy", np.zeros(DIMENSION))
    ours = compile_with(lab, "zeros.npy", "ccache", "clang-19", *words, input=source)
    stock = subprocess.run(
        ["clang-19", *words],
        cwd=lab.folder,
        input=source,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        stock.returncode,
        stock.stdout,
        stock.stderr,
    )


@pytest.mark.parametrize("victim", ["worker-process", "run"])
def test_no_clang_outlives_its_worker(lab, experiment, victim):
    experiment(generations=10**6)
    run = lab.start_run(settings={"pool.workers": 1})

    def frozen_clang():
        # A frozen worker leaves clang waiting for an answer, where it would spin for ever.
        for worker in lab.processes("worker-process"):
            os.kill(worker, signal.SIGSTOP)
            if clangs := lab.processes("words.bc"):
                return worker, clangs[0]
            os.kill(worker, signal.SIGCONT)
        return None

    worker, clang = wait_until(frozen_clang, "a compiler")
    if victim == "run":
        run.kill()
    else:
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: clang not in lab.processes(), "the compiler to end")


@pytest.mark.usefixtures("project")
def test_extraction_from_another_build_system(lab):
    for name in ("a.c", "a.cpp", "arm.c", "broken.c"):
        lab.write(name, SOURCES["lib/sums.c"] + ("}" if name == "broken.c" else ""))
    lab.write("start.s", "nop\n")
    lab.write("flags", "-Os -fno-ipa-sra -fcf-protection=gcc-only")
    commands = {
        "a.c": [
            "ccache",
            "gcc",
            "-O2",
            "-fconserve-stack",
            "-mindirect-branch=thunk",
            "-flto",
            "-MD",
            "-MF",
            "a.d",
            "-c",
            "a.c",
            "-o",
            "a.o",
        ],
        "a.cpp": ["g++", "-c", "a.cpp"],
        "arm.c": ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "@flags", "-c", "arm.c"],
        "broken.c": ["cc", "-Os", "-c", "broken.c"],
        "start.s": ["cc", "-Os", "-c", "start.s"],
    }
    entries = [{"directory": ".", "file": f, "arguments": words} for f, words in commands.items()]
    lab.write("compile_commands.json", json.dumps(entries * 2))
    result = lab.start("corpus", "extract").finish()
    assert result["modules"] == ["a", "a-2", "arm"]
    assert [os.path.basename(entry["file"]) for entry in result["skipped"]] == [
        "broken.c",
        "start.s",
    ]
    assert "added -Oz to 1 command" in lab.stderr
    assert result["dropped_flags"] == [
        "-fcf-protection=gcc-only", "-fconserve-stack", "-fno-ipa-sra", "-mindirect-branch=thunk",
    ]  # fmt: skip
    assert not list(lab.folder.glob("*.[od]"))
    assert b"thumbv7em" in (lab.folder / "corpus/arm.cmd").read_bytes()
    lab.experiment("llvm_inlining", {"corpus": "corpus"}, generations=1, population=2)
    assert lab.run()["train"]["set_aside"] == []

    lab.write("compile_commands.json", "{}")
    assert "not a compilation database" in lab.start("corpus", "extract").finish(2)["error"]


def biased(lab, experiment, bias):
    """A policy that inlines everything, or nothing."""
    experiment(generations=1, optimizer={"params": {"lr": 0}})
    with open(lab.run()["train"]["parameters_file"], "rb") as file:
        parameters, note = np.load(file), np.load(file)
    parameters[0] = bias
    with open(lab.folder / "my policy.npy", "wb") as file:
        np.save(file, parameters)
        np.save(file, note)
    return lab.folder / "my policy.npy"


def test_a_module_that_grows_gets_the_stock_object_and_a_new_policy_rebuilds(
    lab, project, experiment
):
    policy = biased(lab, experiment, -100)
    built, stock = build_with(policy, project, lab.folder / "build"), objects_of(project / "build")
    for name in ("app/main", "lib/words"):
        assert built[name].read_bytes() == stock[name].read_bytes()
    assert "no work to do" in call("ninja", "-n", "-C", lab.folder / "build")
    policy.touch()
    assert "words.cpp.o" in call("ninja", "-n", "-C", lab.folder / "build")


@pytest.mark.parametrize("extracted_here", [True, False])
def test_an_inline_function_that_modules_share_counts_once(lab, extracted_here):
    entries = []
    for name in "abc":
        body = "".join(f"use(x * {n});" for n in range(50))
        source = f"void use(int); [[gnu::noinline]] inline void all(int x) {{ {body} }}"
        lab.write(f"{name}.cpp", f"{source} void {name}(int x) {{ all(x); all(x + 1); }}")
        words = ["clang++-19", "-Oz", "-c", f"{name}.cpp"]
        call(*words, cwd=lab.folder)
        entries.append({"directory": ".", "file": f"{name}.cpp", "arguments": words})
    lab.write("compile_commands.json", json.dumps(entries))
    lab.start("corpus", "extract").finish()
    if not extracted_here:
        (lab.folder / "corpus/shared_functions.json").unlink()
    lab.experiment("llvm_inlining", {"corpus": "corpus"})
    np.save(lab.folder / "zeros.npy", np.zeros(DIMENSION))
    scored = sum(item["baseline"] for item in scores(lab, "zeros.npy", "executable").values())
    call("ld", "-r", "a.o", "b.o", "c.o", "-o", "linked.o", cwd=lab.folder)
    # The linker adds a few bytes of padding.
    assert scored == pytest.approx(sizes(lab.folder / "linked.o")[1], abs=8)
    assert scored < 2 * sizes(lab.folder / "a.o")[1]
