"""Makes the benchmark's own copy of Ray stay on loopback.

Even with usage statistics off, Ray asks cloud metadata services where it runs, and probes a public
address to learn its own. This appends a harmless definition of each such function to its module.
"""

import importlib.util
from pathlib import Path

ANSWERS = {
    "_common/usage/usage_lib.py": ("get_cloud_from_metadata_requests", "unknown"),
    "_private/accelerators/tpu.py": ("_get_tpu_metadata", None),
    "_common/network_utils.py": ("node_ip_address_from_perspective", "127.0.0.1"),
}


def main() -> None:
    spec = importlib.util.find_spec("ray")
    if spec is None or spec.origin is None:
        raise SystemExit("Ray is not installed for this Python")
    for name, (function, answer) in ANSWERS.items():
        file = Path(spec.origin).parent / name
        source = file.read_text()
        override = f"\n\ndef {function}(*args, **kwargs):\n    return {answer!r}\n"
        if f"def {function}(" not in source:
            raise SystemExit(f"{file} has no {function}; find what replaced it before running Ray")
        if not source.endswith(override):
            # A new file, since conda hard-links this one to its package cache.
            file.unlink()
            file.write_text(source + override)


if __name__ == "__main__":
    main()
