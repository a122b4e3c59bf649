"""Uses Troupe in a real Jupyter kernel, cell by cell. The kernel opens no port."""

import os
import time
from collections.abc import Callable

from jupyter_client.manager import KernelManager

PATIENCE = 60


class Notebook:
    def __init__(self) -> None:
        self.kernel = KernelManager(transport="ipc", ip="kernel")
        self.kernel.start_kernel()
        self.client = self.kernel.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, source: str, on_output: Callable[[], object] = bool) -> str:
        """Returns what the cell shows by the time it ends."""
        cell, shown = self.client.execute(source), ""
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            content = message["content"]
            if message["parent_header"].get("msg_id") != cell:
                continue
            if content.get("execution_state") == "idle":
                return shown
            shown += content.get("text", "") + content.get("ename", "")
            shown += content.get("data", {}).get("text/plain", "")
            if message["msg_type"] == "stream":
                on_output()


def main(notebook: Notebook) -> None:
    def expect(source: str, shown: str) -> None:
        assert (got := notebook.run(source)) == shown, f"{source} shows {got!r}"

    start = "import os, time, troupe\ntroupe.init(num_cpus=2, ignore_reinit_error=True)"
    for _ in range(2):
        expect(start, "<Troupe run python@1>")
    for factor in (2, 3, 3):
        notebook.run(f"""
class Point:
    x = {factor}
@troupe.remote
def scale(point):
    return point.x * {factor}
@troupe.remote(name="kept", get_if_exists=True)
class Kept:
    def factor(self):
        return {factor}
@troupe.remote
class Box:
    def run(self, function, *args):
        return function(*args), Point()
box, kept = Box.remote(), Kept.remote()""")
        expect("troupe.get(scale.remote(Point()))", str(factor * factor))
        expect("isinstance((await box.run.remote(int))[1], Point)", "True")
        expect("troupe.get(kept.factor.remote())", "2")
    expect("troupe.get(scale.remote(None))", "RayTaskError(AttributeError)")

    pid = int(notebook.run("troupe.get(box.run.remote(os.getpid))[0]"))
    for n in range(20):
        expect(f"troupe.get(box.run.remote(print, {n}));", f"(Box pid={pid}) {n}\n")
    # Here the main thread waits for something else, so another thread takes the line.
    waiting = (
        "box.run.remote(print, 'meanwhile')\nwhile not os.path.exists('seen'): time.sleep(0.01)"
    )
    assert notebook.run(waiting, lambda: os.mkdir("seen")).endswith(") meanwhile\n")

    slow = (
        "slow = troupe.remote(lambda: print('began') or time.sleep(99)).remote()\ntroupe.get(slow)"
    )
    assert notebook.run(slow, notebook.kernel.interrupt_kernel).endswith("KeyboardInterrupt")
    expect(
        "troupe.wait([slow], timeout=0)[0], troupe.get(box.run.remote(os.getpid))[0]",
        f"([], {pid})",
    )

    for now in (False, True):
        notebook.kernel.restart_kernel(now=now)
        notebook.client.wait_for_ready(PATIENCE)
        deadline = time.monotonic() + PATIENCE
        while os.path.exists(f"/proc/{pid}"):
            assert time.monotonic() < deadline, "a worker has outlived its kernel"
            time.sleep(0.01)
        notebook.run(start)
        pid = int(notebook.run("troupe.get(troupe.remote(lambda: os.getpid()).remote())"))
    print("all passed")


if __name__ == "__main__":
    opened = Notebook()
    try:
        main(opened)
    finally:
        opened.kernel.shutdown_kernel()
