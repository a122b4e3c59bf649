"""Ray's class for what a plain dictionary also says."""

from typing import Any, Dict


class RuntimeEnv(Dict[str, Any]):
    """Takes `env_vars`, and for `init` also `working_dir`, `py_modules` and `excludes`."""
