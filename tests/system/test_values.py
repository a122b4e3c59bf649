"""How a trial's values reach its command: as a user would have typed them."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from harness import EXAMPLES

# Notes its arguments, and then the variable VALUE if that is set.
SHOW = """#!/usr/bin/python3 -S
import json, os, sys
seen = sys.argv[1:] + [f"VALUE={value}" for name, value in os.environ.items() if name == "VALUE"]
print(json.dumps(seen), file=open("seen", "a"))
print("loss: 1")
"""
AWKWARD = ["a b", 'it\'s "$HOME" `id` $(id) \\ * ;', "one\nEND\ntwo", "", "plain"]


@pytest.fixture
def sweep(lab):
    """Runs the trials one by one, and returns what each call of ./show saw."""
    lab.write("show", SHOW)
    (lab.folder / "show").chmod(0o755)

    def run(command, tune, env=()):
        (lab.folder / "seen").unlink(missing_ok=True)
        top = json.dumps({"job": {"command": command}, "env": dict(env)})
        tune = tune if isinstance(tune, str) else json.dumps(tune)[1:-1]
        lab.write("test.yaml", f"{top[:-1]}, tune: {{parallel: 1, {tune}}}}}")
        lab.run("--fresh", file="test.yaml")
        return [json.loads(line) for line in lab.lines("seen")]

    return run


@pytest.fixture(params=["list", "shell line"])
def command(request):
    return lambda line: line.split() if request.param == "list" else line


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("low: 0.0, high: 1.0, step: 0.5", ["0.0", "0.5", "1.0"]),
        ("low: 0, high: 1, step: 5e-1", ["0.0", "0.5", "1.0"]),
        ("low: 1.0, high: 2.0, step: 1.0", ["1.0", "2.0"]),
        ("low: 1, high: 2, step: 1, type: float", ["1.0", "2.0"]),
        ("low: 16, high: 32, step: 16", ["16", "32"]),
        ("low: 1.0, high: 2.0, type: int", ["1", "2"]),
    ],
)
def test_a_float_looks_like_one(sweep, written, expected):
    assert sweep(["./show", "{x}"], f"space: {{x: {{{written}}}}}") == [[x] for x in expected]


def test_a_searched_float_does_too(sweep):
    tune = "space: {x: {low: 0, high: 1}}, enqueue: [{x: 0}, {x: 1}], trials: 2, metric: loss"
    assert sweep(["./show", "{x}"], tune) == [["0.0"], ["1.0"]]


@pytest.mark.parametrize(
    "space", ["m: {choices: [2], when: {opt: sgd}}", "m: {choices: [[2]], when: {opt: sgd}}"]
)
def test_an_argument_without_a_value_vanishes(sweep, command, space):
    line = "./show {opt} +m={m} a/b.c={m} --m {m} --m={m} -m{m} --verbose m={m} -o m={m} --end"
    tune = f"space: {{opt: [adam, sgd], {space}}}, metric: loss"
    without, given = sweep(command(line), tune, {"VALUE": "{m}"})
    assert without == ["adam", "--verbose", "--end"]
    m = "[2]" if "[[" in space else "2"
    expected = f"sgd +m={m} a/b.c={m} --m 2 --m={m} -m{m} --verbose m={m} -o m={m} --end VALUE={m}"
    assert given == expected.split()


@pytest.mark.parametrize(
    "tune",
    [
        "space: {clip: [null, 1.5]}",
        "space: {clip: [~, 1.5]}, metric: loss, constraints: clip > 1",
        "points: [{clip: null}, {clip: 1.5}]",
    ],
)
def test_null_leaves_the_option_out(sweep, command, tune):
    line = "./show --clip {clip} clip={clip} --set clip={clip} a=1 run-{clip}"
    assert sweep(command(line), tune, {"VALUE": "{clip}"}) == [
        ["--set", "a=1", "run-null"],
        ["--clip", "1.5", "clip=1.5", "--set", "clip=1.5", "a=1", "run-1.5", "VALUE=1.5"],
    ]


def test_a_choice_of_whole_options_takes_no_flag_along(sweep, command):
    seen = sweep(command("./show -v {a} -w {b}"), "space: {a: [null, --amp], b: [~, [-O, 1]]}")
    assert (seen[0], seen[-1]) == (["-v", "-w"], ["-v", "--amp", "-w", "-O", "1"])


def test_a_command_that_vanishes_whole_fails_by_name(lab):
    lab.job(["{program}"], {"tune": {"space": {"program": [None, "true"]}}})
    run = lab.run(status=1)
    assert "{program}" in run["error"]
    assert [trial["status"] for trial in run["tune"]["trials"]] == ["failed", "succeeded"]


def test_a_shell_can_test_for_a_missing_value(sweep):
    line = 'm={m}; if [ -z "{m}" ]; then VALUE={m} ./show "none$m" "{m}" --m="{m}"; fi'
    assert sweep(line, "space: {m: [null]}") == [["none"]]


@pytest.mark.parametrize(
    ("written", "inside", "words"),
    [
        ("[8, 16]", "[8,16]", ["8", "16"]),
        ("[]", "[]", []),
        ("[relu, 'a b', '1', 1e-3]", '[relu,"a b","1",1e-3]', ["relu", "a b", "1", "1e-3"]),
        ("[[3, 3], [5]]", "[[3,3],[5]]", ["[3,3]", "[5]"]),
    ],
)
def test_a_list_within_an_argument_has_brackets(sweep, command, written, inside, words):
    seen = sweep(command("./show dims={d} {d}"), f"space: {{d: [{written}]}}", {"VALUE": "{d}"})
    assert seen == [[f"dims={inside}", *words, f"VALUE={inside}"]]


@pytest.mark.parametrize(
    "line",
    [
        "./show {v}",
        './show "{v}"',
        "./show '{v}'",
        "# don't edit\n./show {v}",
        "# say \"when {v}\n./show {v} # it's {v}",
        "cat >/dev/null <<END\ndon't\nEND\n./show {v}",
        './show "$(cat <<END\n{v}\nEND\n)"',
        "./show \"$(cat <<-'END'\n\t{v}\n\tEND\n)\"",
        "./show \"$(printf %s '{v}')\"",
        './show "`printf %s {v}`"',
        './show "$(case a in a) printf %s {v};; esac)"',
        "x=$((1 << 2)); : \\' ${#x}\n./show ${none:-{v}}",
        './show "$none{v}"',
        'f() { ./show "$@"; }; f {v} 2>&1',
    ],
)
def test_a_value_stays_one_word_wherever_it_stands(sweep, line):
    assert sweep(line, {"space": {"v": AWKWARD}}) == [[value] for value in AWKWARD]


def test_an_item_stays_one_word_for_a_command_objective(lab):
    line = "# don't edit\nprintf '<%s>\\n' {item} '{item}' >> seen; echo 1"
    params = {"command": line, "items": ["a  b; it's"], "dimension": 1}
    lab.experiment("command", params, generations=1, population=2)
    lab.run()
    assert lab.lines("seen") == ["<a  b; it's>"] * 6


def test_a_search_over_seeds_leaves_an_objective_its_own(lab):
    params = {"command": "echo {seed} >> $SEEN; echo 1", "dimension": 1}
    top = {"tune": {"space": {"seed": [1, 2]}}, "env": {"SEEN": "seen-{seed}"}}
    lab.experiment("command", params, top, generations=2, population=4)
    lab.run()
    seeds = [set(lab.lines(f"seen-{seed}")) for seed in (1, 2)]
    assert [len(some) for some in seeds] == [4, 4]
    assert seeds[0].isdisjoint(seeds[1])


def test_a_name_with_a_hyphen_works_in_a_constraint(sweep):
    space = {"batch-size": [2, 4, 8], "size": [1], "batch": [3]}
    constraints = ["batch-size*2 <= 8", "batch - size == 2", "batch-size-size != 1"]
    command = ["./show", "{batch-size}", "{size}{batch}"]
    assert sweep(command, {"space": space, "constraints": constraints}) == [["4", "13"]]


def test_the_hydra_example_gets_the_types_that_it_expects(lab, ml_python):
    shutil.copytree(EXAMPLES / "hydra", lab.folder / "hydra")
    run = lab.run(file="hydra/tune.yaml")
    trials = run["tune"]["trials"]
    assert [trial["status"] for trial in trials] == ["succeeded"] * 6
    for trial in trials:
        params = trial["params"]
        folder = Path(run["record"]["folder"], "output", str(trial["id"]))
        momentum = {"momentum": 0.9} if params["optimizer"] == "sgd" else {}
        assert yaml.safe_load((folder / ".hydra/config.yaml").read_text()) == {
            "optimizer": {"name": params["optimizer"], "lr": 0.01} | momentum,
            "model": {"hidden": params["hidden"]},
            "clip": params.get("clip"),
        }
    best = {"optimizer": "sgd", "momentum": 0.9, "hidden": [8, 16], "clip": None}
    assert run["tune"]["best"]["params"] == best
