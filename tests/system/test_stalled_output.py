"""A stopped terminal or a pipe that nobody reads holds up nothing but the output."""

import contextlib
import os
import pty
import re
import signal
import termios
from pathlib import Path

import pytest
from harness import SANITIZED, Process, until, wait_until

LINES = 60_000
# It prints 60 MB, says so, and waits.
SCRIPT = f"""
import os, time
def chatter():
    for number in range({LINES}):
        print(f"{{number:0999}}")
    print(end="", flush=True)
def linger():
    with open("printed", "w") as file:
        print(os.getpid(), file=file)
    while not os.path.exists("go"):
        time.sleep(0.01)
"""
COMMANDS = {
    "run": ["run", "test.json"],
    "launch": ["launch", "--set", "name=test", "--set", "job.grace=1s"],
    "python": ["python"],
}


class Stalled:
    """A command whose stdout and stderr are one pipe, which is not read until the test says so."""

    def __init__(self, lab, command, *flags):
        task = "import troupe\ntroupe.get(troupe.remote(chatter).remote())"
        # Without `shutdown`, Python itself would wait to flush stdout before it ends the run.
        steps = f"{task}\nlinger()\ntroupe.shutdown()" if command == "python" else None
        lab.write("test", SCRIPT + (steps or "chatter()\nlinger()"))
        lab.job(["python3", "test"], grace="1s")
        self.lab = lab
        self.reader, writer = os.pipe()
        words = [*COMMANDS[command], *flags, *["test"] * (command != "run")]
        self.process = Process(lab, words, stdout=writer, stderr=writer)
        lab.started.append(self.process)
        os.close(writer)

    def await_printing(self):
        return int(self.lab.await_lines("printed")[0])

    def read(self):
        with open(self.reader) as output:
            return output.read()


def numbers_in(text):
    return [int(line) for line in re.findall(r"(?m)\b\d{999}$", text)]


def peak_memory(pid):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize("command", COMMANDS)
def test_a_job_ends_unread_in_bounded_memory_and_its_output_is_whole(lab, command):
    stalled = Stalled(lab, command)
    stalled.await_printing()
    lab.write("go", "")
    wait_until(lambda: lab.start("status", "test").finish()["status"] == "succeeded", "its end")
    assert SANITIZED or peak_memory(stalled.process.pid) < 55 << 20
    assert numbers_in(stalled.read()) == list(range(LINES))
    assert stalled.process.popen.wait() == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_cancel_ends_a_job_that_nobody_reads(lab, command):
    stalled = Stalled(lab, command)
    pid = stalled.await_printing()
    assert lab.start("cancel", "test").finish()["status"] == "cancelled"
    # A script is its user's own process, and outlives its run.
    assert command == "python" or pid not in lab.processes()
    lab.write("go", "")
    assert numbers_in(stalled.read()) == list(range(LINES))


@pytest.mark.parametrize("command", COMMANDS)
def test_sigterm_ends_the_job_and_the_command(lab, command):
    stalled = Stalled(lab, command)
    stalled.await_printing()
    stalled.process.send(signal.SIGTERM)
    wait_until(lambda: not lab.processes(), "all of it to end")
    assert stalled.process.popen.wait() == (-signal.SIGTERM if command == "python" else 143)
    os.close(stalled.reader)


def test_sigterm_ends_a_command_that_only_waits_for_its_reader(lab):
    stalled = Stalled(lab, "run")
    stalled.await_printing()
    lab.write("go", "")
    wait_until(lambda: lab.start("status", "test").finish()["status"] == "succeeded", "its end")
    stalled.process.send(signal.SIGTERM)
    wait_until(lambda: not lab.processes(), "it to end")
    assert stalled.process.popen.wait() == 143
    os.close(stalled.reader)


@pytest.mark.parametrize("command", ["run", "launch"])
def test_the_time_limit_ends_a_job_that_prints_without_end(lab, command):
    script = "while True: print('x' * 999999)"
    lab.write("test", script)
    lab.job(["python3", "test"], log_limit="4MiB")
    reader, writer = os.pipe()
    words = [*COMMANDS[command], "--set", "job.time_limit=3s", *["test"] * (command != "run")]
    process = Process(lab, words, stdout=writer)
    lab.started.append(process)
    os.close(writer)
    wait_until(lambda: any(run["error"] for run in lab.start("status").finish()["runs"]), "its end")
    assert SANITIZED or peak_memory(process.pid) < 55 << 20
    os.close(reader)
    assert process.popen.wait() == 1
    assert "stopped at its time limit" in process.stderr


@contextlib.contextmanager
def terminal_of(lab, *words):
    """Starts a service on a terminal. Yields it, a way to stop or resume that, and its screen."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def see(pattern):
        def seen():
            with contextlib.suppress(BlockingIOError):
                screen.extend(os.read(ours, 65536))
            return re.search(pattern, screen.decode())

        return wait_until(seen, lambda: f"{pattern} in {screen}")

    def flow(on):
        termios.tcflow(theirs, termios.TCOON if on else termios.TCOOFF)

    yield lab.start(*words, stdout=theirs, stderr=theirs), flow, see
    os.close(ours)
    os.close(theirs)


def test_a_coordinator_goes_on_with_its_terminal_stopped(lab):
    with terminal_of(lab, "coordinator", "--dir", "head", "--listen", "127.0.0.1:0") as started:
        process, flow, see = started
        address = see(r"Listening on (\S+),")[1]
        flow(False)
        lab.job(["true"], {"pool": "processes"})
        assert lab.run("--coordinator", address)["status"] == "succeeded"
        flow(True)
        see("test@1 succeeded")
        flow(False)
        process.send(signal.SIGTERM)
        wait_until(lambda: not lab.processes(), "it to end")


def test_a_worker_rejoins_with_its_terminal_stopped(lab, coordinator):
    with terminal_of(lab, "worker", *coordinator.flags, "--name", "a") as (_, flow, see):
        see("joined")
        coordinator.submit("test", f"echo $TROUPE_ATTEMPT >> began; {until('go')}")
        lab.await_lines("began")
        flow(False)
        coordinator.process.kill()
        coordinator.restart()
        lab.write("go", "")
        coordinator.ask("wait", "test")
        assert lab.lines("began") == ["1"]
        flow(True)
        see("(?s)lost the coordinator.*joined")
