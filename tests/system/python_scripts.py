"""Runs scripts under `troupe python`."""

import textwrap

from harness import PATIENCE, Process

PRELUDE = """
import os, signal, sys, time
import numpy as np
import troupe
from troupe import exceptions

@troupe.remote
def run(function, *args):
    return function(*args)

@troupe.remote
class Box:
    def __init__(self, *items):
        self.items = list(items)
    def add(self, item):
        self.items.append(item)
        return self.items
    def run(self, function, *args):
        return function(*args)

def until(condition):
    while not condition():
        time.sleep(0.005)

def pause(name, text="."):
    with open(name, "a") as file:
        print(text, file=file)
    until(lambda: os.path.exists(f"{name}.go"))

def error_of(reference):
    try:
        troupe.get(reference)
    except exceptions.RayError as error:
        return f"{type(error).__name__}: {error}"

def node():
    return troupe.get_runtime_context().get_node_id()
"""


def start_python(lab, *words, **options):
    lab.started.append(Process(lab, ["python", *words], **options))
    return lab.started[-1]


def start_script(lab, source, *flags, name="script.py", **options):
    lab.write(name, PRELUDE + textwrap.dedent(source))
    return start_python(lab, *flags, name, **options)


def lines_of(script, status=0):
    assert script.popen.wait(PATIENCE) == status, script.stderr
    return script.output.read_text().splitlines()


def run_script(lab, source, *flags, **options):
    return lines_of(start_script(lab, source, *flags, **options))
