"""Builds the wheel, which carries the `troupe` program. pip calls this, and it needs no package."""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent


def _program() -> str:
    if given := os.environ.get("TROUPE_PROGRAM"):
        return given
    # In a checkout this builds it. An installed copy of this folder has it three folders up.
    for nearby in (HERE.parent.parent / "tools/troupe", HERE / "../../../bin/troupe"):
        if nearby.exists():
            return str(nearby)
    if found := shutil.which("troupe"):
        return found
    raise RuntimeError("there is no `troupe` to put into the wheel; name it in TROUPE_PROGRAM")


def _bundle(program: str) -> Iterator[tuple[str, bytes, int]]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([program, "bundle", f"{scratch}/bundle.tar.gz"], check=True)
        with tarfile.open(f"{scratch}/bundle.tar.gz") as archive:
            for member in archive:
                if file := archive.extractfile(member):
                    yield (
                        f"troupe/_bundle/{member.name.partition('/')[2]}",
                        file.read(),
                        member.mode,
                    )


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    program = _program()
    version = subprocess.check_output([program, "--version"], text=True).split()[-1]
    # The bundle has its own loader and C library, so it asks nothing of the system's.
    tag = f"py3-none-manylinux2014_{platform.machine()}"
    about = f"troupe-{version}.dist-info"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: troupe\nVersion: {version}\n"
        "Summary: Tasks, actors and jobs for distributed machine-learning work\n"
        "Requires-Python: >=3.9\nRequires-Dist: cloudpickle>=2\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: troupe\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\ntroupe = troupe._program:main\n",
    }
    source = [*sorted((HERE / "troupe").rglob("*.py")), HERE / "troupe/py.typed"]
    files = [(str(file.relative_to(HERE)), file.read_bytes(), 0o644) for file in source]
    files += [
        *_bundle(program),
        *((f"{about}/{name}", text.encode(), 0o644) for name, text in texts.items()),
    ]
    record = ""
    for name, content, _ in files:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(content)}\n"
    files.append((f"{about}/RECORD", f"{record}{about}/RECORD,,\n".encode(), 0o644))
    wheel_name = f"troupe-{version}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, wheel_name), "w") as wheel:
        for name, content, mode in files:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | mode) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED, 1)
    return wheel_name
