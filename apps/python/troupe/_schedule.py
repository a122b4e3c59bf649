"""The role that serves the `python` schedule."""

from __future__ import annotations

import base64
import inspect
import pickle
import sys
import warnings
from types import SimpleNamespace
from typing import Any

from ._host import MisuseError, as_number, resolve


def stand_in_optimizer(lr: float, momentum: float | None) -> Any:
    """PyTorch's own schedules insist on one of its optimizers, so give them a real, idle one."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        group = {
            "lr": lr,
            "params": [],
            **({} if momentum is None else {"betas": (momentum, 0.999)}),
        }
        return SimpleNamespace(param_groups=[group], defaults=dict(group))
    warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
    parameters = [torch.zeros(1, requires_grad=True)]
    if momentum is None:
        return torch.optim.SGD(parameters, lr)
    return torch.optim.Adam(parameters, lr, (momentum, 0.999))


def wants_reward(step: Any) -> bool:
    """PyTorch's and DeepSpeed's `step` have an optional argument too, which is a count."""
    return any(
        parameter.name in ("reward", "metric", "metrics")
        or (parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL)
        for parameter in list(inspect.signature(step).parameters.values())[:1]
    )


class Role:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.name = name = settings["object"]
        self.schedule = resolve(name)
        optimizer = stand_in_optimizer(settings["lr"], settings["momentum"])
        if inspect.isclass(self.schedule) or (callable(self.schedule) and not self.has("step")):
            self.schedule = self.schedule(optimizer, **settings["args"])
        elif settings["args"]:
            raise MisuseError(f"{name} is not a factory, so it takes no args")
        self.group = optimizer.param_groups[0]
        self.has_momentum = settings["momentum"] is not None

        if not self.has("step"):
            raise MisuseError(f"the schedule {name} lacks a method step()")
        if not self.has("get_last_lr") and not self.has("get_lr"):
            raise MisuseError(f"the schedule {name} lacks a method get_lr() or get_last_lr()")
        if self.has("state_dict") != self.has("load_state_dict"):
            raise MisuseError(f"the schedule {name} needs both state_dict() and load_state_dict()")
        self.takes_reward = wants_reward(self.schedule.step)
        if self.takes_reward and not self.has("state_dict"):
            raise MisuseError(
                f"the schedule {name} takes the reward, so resuming it needs state_dict()"
            )

    def has(self, method: str) -> bool:
        return callable(getattr(self.schedule, method, None))

    def step_size(self) -> list[str]:
        """As text, since JSON has no NaN."""
        momentum = [self.group["betas"][0]] if self.has_momentum else []
        return [repr(as_number(value, self.name)) for value in (self.group["lr"], *momentum)]

    def read_rate(self) -> list[str]:
        try:
            rates = self.schedule.get_last_lr()
        except (AttributeError, AssertionError):
            # Some schedules, DeepSpeed's among them, have no last rate before their first step.
            if not self.has("get_lr"):
                raise
            rates = self.schedule.get_lr()
        if isinstance(rates, (list, tuple)) and len(rates) == 1:
            rates = rates[0]
        self.group["lr"] = as_number(rates, self.name)
        return self.step_size()

    def start(self, updates: int, state: str) -> list[str]:
        if state and self.has("load_state_dict"):
            saved, group = pickle.loads(base64.b64decode(state))
            self.schedule.load_state_dict(saved)
            self.group.update(group)
            return self.step_size()
        size = self.read_rate()
        for _ in range(0 if self.takes_reward else updates):
            size = self.step(0)
        return size

    def step(self, reward: float) -> list[str]:
        self.schedule.step(*[reward] * self.takes_reward)
        return self.read_rate()

    def save(self) -> str:
        if not self.has("state_dict"):
            return ""
        group = {key: self.group[key] for key in ("lr", "betas") if key in self.group}
        return base64.b64encode(pickle.dumps((self.schedule.state_dict(), group))).decode()
