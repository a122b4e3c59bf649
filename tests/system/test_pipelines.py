"""Runs that read each other's output, and variables that are passed on."""

import signal

from harness import until
from studies import add_private_worker, search

FILES = ["report.json", "fit.json", "prepare.json", "aside.json"]


def steps(lab):
    def step(name, line, **inputs):
        lab.job(f"echo {name} >> {lab.folder}/ran; {line}", {"inputs": inputs}, name)

    step("prepare", "mkdir {output_dir}/d; echo 21 > {output_dir}/d/n")
    double = "echo $(($(cat {data}/d/n) * 2)) > {output_dir}/m"
    step("fit", f"[ ! -e {lab.folder}/broken ] && {double}", data="prepare")
    step("report", f"cat {{data}}/d/n {{model}}/m > {lab.folder}/told", data="prepare", model="fit")
    step("aside", "true")


def statuses(pipeline):
    return {run["name"]: run["status"] for run in pipeline["runs"]}


def test_the_same_command_carries_a_pipeline_on(lab):
    steps(lab)
    lab.write("broken", "")
    assert statuses(lab.start("run", *FILES).finish(1)) == {
        "prepare": "succeeded", "fit": "failed", "report": "skipped", "aside": "succeeded",
    }  # fmt: skip
    (lab.folder / "broken").unlink()
    report = lab.start("run", *FILES).finish()["runs"][2]
    assert report["record"]["inputs"] == {"data": "prepare@1", "model": "fit@1"}
    assert lab.lines("ran") == ["prepare", "fit", "aside", "fit", "report"]
    assert lab.lines("told") == ["21", "42"]

    lab.write("prepare.json", (lab.folder / "prepare.json").read_text().replace("21", "5"))
    lab.start("run", *FILES).finish()
    assert (lab.lines("ran")[5:], lab.lines("told")) == (["prepare", "fit", "report"], ["5", "10"])


def test_inputs_need_no_shared_disk_and_are_waited_for(lab, namespaces, coordinator):
    steps(lab)
    queued = coordinator.ask("run", *FILES, "--detach", "--wait-for-nodes")
    assert set(statuses(queued).values()) == {"queued"}
    add_private_worker(coordinator, "a")
    coordinator.ask("wait", "report")
    assert lab.lines("told") == ["21", "42"]
    search(
        lab,
        "echo loss: $(({x} * $(cat {data}/d/n)))",
        {"space": {"x": [2, 1]}},
        {"inputs": {"data": "prepare"}},
    )
    assert lab.run(*coordinator.flags)["tune"]["best"]["value"] == 21
    assert len(list(lab.folder.glob("a/work/input-data-*"))) == 1


def test_a_trainings_output_is_its_parameters(lab):
    lab.experiment("sphere", {"dimension": 4}, generations=2)
    lab.job("ls {policy} > listed", {"inputs": {"policy": "test"}}, "use")
    lab.start("run", "use.json", "test.json").finish()
    assert lab.lines("listed") == ["best.npy", "parameters.npy"]


def test_a_cycle_is_named_before_anything_runs(lab):
    steps(lab)
    lab.job("true", {"inputs": {"old": "report"}}, "prepare")
    assert "cycle: report needs prepare needs report" in lab.start("run", *FILES).finish(2)["error"]
    lab.job("true", {"inputs": {"old": "test"}})
    assert "cycle: test needs test" in lab.run(status=2)["error"]
    assert not lab.lines("ran")


def test_an_input_that_was_removed_or_replaced_is_named(lab):
    steps(lab)
    lab.run(file="prepare.json")
    line = f"echo >> began; [ {{x}} = 1 ] || {until('go')}; cat {{data}}/d/n && echo loss: {{x}}"
    search(lab, line, {"space": {"x": [1, 2]}, "parallel": 1}, {"inputs": {"data": "prepare"}})
    running = lab.start_run()
    lab.await_lines("began", 2)
    running.send(signal.SIGINT)
    running.finish(130)
    lab.run(file="prepare.json")
    assert "the input data was prepare@1 and is now prepare@2" in lab.run(status=2)["error"]
    running = lab.start_run("--accept-changes")
    lab.await_lines("began", 3)
    lab.start("rm", "prepare*").finish()
    lab.write("go", "")
    assert running.finish()["tune"]["counts"]["succeeded"] == 2
    assert lab.run(status=2)["error"].startswith("inputs.data: ")


def test_a_variable_is_passed_on_by_name_and_kept_in_no_record(lab, coordinator):
    coordinator.add_worker("a")
    lab.write("test.yaml", "env:\n  TOKEN:\n  A: b\njob: {command: 'echo $TOKEN $A > seen'}\n")
    assert (
        "env.TOKEN: has no value"
        in lab.run(*coordinator.flags, file="test.yaml", status=2)["error"]
    )
    lab.environment["TOKEN"] = "se=cr{e}t"
    lab.run(*coordinator.flags, file="test.yaml")
    assert lab.lines("seen") == ["se=cr{e}t b"]
    stored = [file for file in (lab.folder / "head").rglob("*") if file.is_file()]
    assert not [file for file in stored if b"se=cr" in file.read_bytes()]
    source = "def f(x, seed):\n    return float(len(os.environ['TOKEN']))"
    lab.python(source, top={"env": ["TOKEN"], "pool": {"workers": 1}})
    assert lab.run(*coordinator.flags)["train"]["reward"] == 9


def test_a_finished_search_starts_over_on_a_new_input_even_with_accept_changes(lab):
    steps(lab)
    tune = {"space": {"x": {"low": 1, "high": 2, "type": "int"}}, "searcher": "tpe", "trials": 2}
    search(lab, "echo loss: $(({x} * $(cat {data}/d/n)))", tune, {"inputs": {"data": "prepare"}})
    lab.start("run", "prepare.json", "test.json").finish()
    lab.write("prepare.json", (lab.folder / "prepare.json").read_text().replace("21", "5"))
    run = lab.start("run", "prepare.json", "test.json", "--accept-changes").finish()["runs"][1]
    assert (run["id"], run["tune"]["best"]["value"]) == ("test@2", 5)
