"""What the dashboard shows of actors, tasks and objects."""

import itertools
import json
import shutil

from harness import BUILD
from pages import MARKUP
from python_scripts import lines_of, start_script
from test_monitoring import Server

SCRIPT = f"""
@troupe.remote
def square(x):
    time.sleep(0.02)
    return x * x

@troupe.remote(max_retries=0)
def picky(x):
    if x % 2:
        raise ValueError({MARKUP!r})

@troupe.remote(max_restarts=1)
class Parent:
    def start(self):
        self.child = Box.options(name="child").remote()
        return troupe.get(self.child.run.remote(print, "hello from the child"))
    def crash(self):
        os._exit(1)
    def hold(self):
        pause("held")

@troupe.remote
class Waiter:
    async def wait(self):
        import asyncio
        await asyncio.sleep(0.2)

troupe.init(num_cpus=2)
large = troupe.put(np.zeros(3 << 20, "u1"))
troupe.get([square.remote(x) for x in range(30)])
[error_of(picky.remote(x)) for x in range(6)]
waiter = Waiter.remote()
troupe.get([waiter.wait.remote() for _ in range(3)])
parent = Parent.remote()
error_of(parent.crash.remote())
troupe.get(parent.start.remote())
held = [parent.hold.remote() for _ in range(4)]
troupe.get(run.remote(len, [held[0]]))
troupe.get([run.remote(str, held[0]), *held])
"""


def test_a_scripts_tasks_actors_and_objects_are_shown_live_and_afterwards(lab, page, coordinator):
    coordinator.add_worker("a", cpus=2)
    script = start_script(lab, SCRIPT.replace("num_cpus=2", ""), *coordinator.flags)
    lab.await_lines("held")
    page.open("#/runs/script.py", *coordinator.flags)
    page.see("square\t0\t0\t0\t30\t0\t0\t30")
    page.see("picky\t0\t0\t0\t3\t3\t0\t6")
    page.see("Parent.hold\t0\t3\t1\t0")
    page.see("run\t1\t0\t0\t1")
    page.see(f"ValueError: {MARKUP}", "summary")
    rows = [row.split("\t") for row in page.texts("tr") if "\trunning\ta\t" in row]
    assert [(row[0], *row[4:6]) for row in rows if row[0] != "Waiter"] == [
        ("Parent", "3", "1"),
        ("child Box", "0", "0"),
    ]
    page.expect(".child", ["child Box"])
    assert max(size for _, size in page.chart("Object store, in MiB")["size"]) >= 3
    page.check_looks("actors")
    page.find("[type=search]").send_keys("child")
    page.expect("td a", ["lines"])
    page.press("lines")
    page.see("hello from the child", ".log a")
    page.driver.back()

    lab.write("held.go", "")
    lines_of(script)
    page.see("Parent.hold\t0\t0\t0\t4")
    page.see("its script has ended", "td")
    page.drag(page.find(".lanes canvas"), 300, 600, 10)
    page.see("Reset zoom")
    events = json.loads(page.save("Export for Perfetto", "script.py@1.trace.json").read_text())[
        "traceEvents"
    ]
    slices = sorted(
        (one for one in events if one["ph"] == "X"), key=lambda one: (one["tid"], one["ts"])
    )
    squares = [one["dur"] for one in slices if one["name"] == "square"]
    assert len(squares) == 30 and sum(squares) >= 30 * 20_000
    assert len({one["tid"] for one in slices if one["name"] == "Waiter.wait"}) == 3
    assert sum(one["args"]["failures"] for one in slices) == 4
    for first, second in itertools.pairwise(slices):
        assert first["tid"] != second["tid"] or first["ts"] + first["dur"] <= second["ts"]
    assert {one["tid"] for one in events if one["name"] == "thread_name"} == {
        one["tid"] for one in slices
    }


def test_the_tree_of_cpp_actors_outlasts_its_run(lab, page):
    shutil.copy(BUILD / "tests/libpuppet_plugin.so", lab.folder / "puppets.so")
    actor = {"type": "play", "params": {"name": "supervision"}}
    lab.write("test.json", json.dumps({"plugins": ["puppets.so"], "actor": actor}))
    file = lab.folder / "test@1.html"
    lab.run()
    lab.start("report", "test").finish()
    page.driver.get(file.as_uri())
    page.see("grandchild", ".child")
    page.see("root cause", "td")
    page.see("failed", "td .badge")
    page.see('"said"', "pre")
    page.check_looks("tree")


def test_the_record_of_many_tasks_stays_small_and_counts_them_all(lab):
    source = """
    for _ in range(60):
        troupe.get([run.remote(int) for _ in range(1000)])"""
    script = start_script(lab, source)
    lines_of(script)
    (file,) = lab.folder.rglob("activity")
    activity = Server(lab.start("dashboard", file.parent, "--http=0")).get(
        "runs/script.py/activity"
    )
    spans = [span for lane in activity["lanes"] for span in lane["spans"]]
    assert [(one["name"], one["succeeded"]) for one in activity["functions"]] == [("run", 60_000)]
    assert sum(span[3] for span in spans) == 60_000 and len(spans) <= 20_000
    assert file.stat().st_size < 300_000
