"""`metric.file` follows the file that a trial writes."""

import shutil
import subprocess

import pytest
from harness import hiding, until

OWN_FILE = "{output_dir}/metrics"


def tune_file(lab, content, metric, status=0):
    (lab.folder / "content").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    metric = {"name": "val_loss", "file": OWN_FILE} | metric
    line = "echo val_loss: 99; cp content {output_dir}/metrics # {x}"
    lab.job(line, {"tune": {"space": {"x": [1]}, "metric": metric}})
    return lab.run(status=status)


def values(run):
    return [trial["value"] for trial in run["tune"]["trials"]]


@pytest.mark.parametrize(
    "content",
    [
        "epoch,step,train_loss,val_loss\r\n0,9,3,\r\n0,9,,0.75\r\n1,19,,0.25\r\n1,19,2,\r\n",
        "      epoch,     val_loss,   lr/pg0\n      1,     0.75,    0.01\n   2,  0.25,  1\n",
        "epoch,loss,val_loss\n0,1,NA\n1,1,0.75\n2,1,0.25",
        "\ufeffRun 7\r\n\r\nepoch;val_loss\r\n1;0,75\r\n;\r\n2;0,25\r\n",
        'sep=;\n"epoch";"val_loss"\n"1";"0.75"\n"2";"0.25"\n',
        "epoch\tval_loss\r1\ttensor(0.75)\r2\t0.25\r",
        "epoch,note,val_loss\n" + '1,"two\nlines",\n' * 50_000 + "2,,0.75\n3,,0.25\n",
        '\ufeff{"val_loss": 0.75}\r\n{"loss": NaN}\r\n\r\n{"epoch": 2, "val_loss": 0.25}',
        '# Run 7\n{"val_loss": 0.75}\n{"val_loss": null}\n{"val_loss": 0.25}\n',
        '{\n  "log": [\n    {\n "val_loss": 0.75\n },\n {\n "val_loss": 0.25\n }\n ]\n}\n',
    ],
    ids=range(10),
)
def test_files_are_read_as_programs_and_spreadsheets_save_them(lab, content):
    assert values(tune_file(lab, content, {"take": "mean"})) == [0.5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("epoch,val_loss\n1,0.5\n".encode("utf-16"), "UTF-16"),
        ("epoch,val_loss\n1,0.5\n2,oops\n", "line 3: 'oops' under 'val_loss' is not a number"),
        ("epoch,val_loss\n" + "1,0.5\n" * 99_998 + "2,oops\n", "line 100000: 'oops'"),
        ("epoch,val_loss\n1,0,5\n", "more cells than the header"),
        ("epoch;val_loss\n1;1,234\n", "may be 1234 or 1.234"),
        ("val_loss,val_loss\n1,2\n", "several columns"),
        ("phase,val_loss\ntrain,1\nval,2\n", "both 'train' and 'val'"),
        ("epoch,metrics/loss(B),lr\n1,0.5,1\n", "has lr, metrics/loss(B)"),
        ("", "wrote nothing to any file that matches"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(lab, content, cause):
    assert cause in tune_file(lab, content, {}, status=1)["error"]


def test_a_file_is_followed_live_through_a_rewritten_header_on_a_node_of_its_own(
    lab, coordinator, namespaces
):
    coordinator.flags[-1] = shutil.copy(coordinator.key_file, lab.folder / "key")
    coordinator.add_worker("a", prefix=hiding("head"))
    line = f"""mkdir -p {{output_dir}}/a/b; cd {{output_dir}}/a/b
        printf 'epoch,loss\\n1,{{x}}1\\n2,{{x}}' > m.csv; sleep 0.3
        [ {{x}} = 1 ] || {until("never")}
        printf 'acc,epoch,loss\\n,1,11\\n,2,12\\n0.5,3,16\\n' > m.csv"""
    metric = {"name": "loss", "file": "{output_dir}/**/*.csv", "take": "mean"}
    tune = {"space": {"x": [1, 2]}, "metric": metric, "early_stop": "asha", "parallel": 1}
    lab.job(line, {"tune": tune})
    run = lab.run(*coordinator.flags)
    assert [trial["status"] for trial in run["tune"]["trials"]] == ["succeeded", "stopped"]
    assert values(run) == [13, 21]


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (
            "logs/version_*/m.csv",
            "d=logs/version_{x}; mkdir -p $d; printf 'loss\\n{x}\\n' > $d/m.csv",
        ),
        ("m.csv", "printf 'loss\\n{x}\\n' > m.csv"),
        ("m.csv", "[ -e m.csv ] || echo loss > m.csv; echo {x} >> m.csv"),
        ("m-{x}.jsonl", """echo '{"loss": {x}}' > m-{x}.jsonl"""),
    ],
)
def test_a_trial_reads_neither_another_trials_file_nor_an_earlier_runs(lab, file, line):
    metric = {"name": "loss", "file": file, "take": "best"}
    tune = {"space": {"x": [1, 2, 3]}, "metric": metric, "parallel": 1}
    lab.job(f"[ -e silent-{{x}} ] || {{ {line}; }}", {"tune": tune})
    assert values(lab.run()) == [1, 2, 3]
    lab.write("silent-2", "")
    assert values(lab.run("--fresh")) == [1, None, 3]


@pytest.mark.parametrize("file", ["m.csv", "{x}*/m.csv", "{output_dir}/../*/m.csv", "{x}/m.csv"])
def test_a_file_that_parallel_trials_would_share_is_refused(lab, file):
    space = {"x": [1, 11]} | ({"y": [1, 2]} if file == "{x}/m.csv" else {"y": [1]})
    lab.job("true {x} {y}", {"tune": {"space": space, "metric": {"name": "loss", "file": file}}})
    assert "could read each other's" in lab.run(status=2)["error"]


def test_two_files_with_the_metric_are_refused(lab):
    line = "cd {output_dir}; printf 'loss\\n{x}\\n' | tee train.csv val.csv"
    metric = {"name": "loss", "file": "{output_dir}/*.csv"}
    lab.job(line, {"tune": {"space": {"x": [1]}, "metric": metric}})
    error = lab.run(status=1)["error"]
    assert "train.csv" in error
    assert "val.csv" in error


EVENTS = """
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto

for steps in ([10], [20, 30]):
    writer = EventFileWriter("events")
    for step in steps:
        event = Event(step=step)
        event.summary.value.add(tag="val/simple", simple_value=step / 100)
        for kind in ("float16", "float32", "float64", "int32", "int64"):
            event.summary.value.add(tag=kind, tensor=make_tensor_proto(np.array(step, kind)))
        packed = event.summary.value.add(tag="packed").tensor
        packed.dtype, packed.tensor_content = 1, np.float32(step).tobytes()
        event.summary.value.add(tag="epoch", simple_value=step // 10)
        writer.add_event(event)
    writer.close()
"""


def test_tensorboards_scalars_are_read_in_all_their_forms(lab, ml_python):
    subprocess.run([ml_python, "-c", EVENTS], cwd=lab.folder, check=True)
    names = ["val/simple", "float16", "float32", "float64", "int32", "int64", "packed"]
    metrics = [{"name": name, "file": "{output_dir}", "take": "mean"} for name in names]
    lab.job("cp -r events {output_dir} # {x}", {"tune": {"space": {"x": [1]}, "metric": metrics}})
    found = lab.run()["tune"]["best"]["values"]
    assert found == dict.fromkeys(names, 20) | {"val/simple": pytest.approx(0.2, abs=1e-12)}
    (table,) = lab.folder.glob("troupe-runs/*/*/metrics.csv")
    rows = [row.split(",") for row in table.read_text().splitlines()]
    assert [row[1] for row in rows if row[3] == "packed"] == ["1", "2", "3", ""]
