"""Remote functions, and what they share with actors' classes and methods."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from pickle import dumps
from typing import Any, NamedTuple

from . import _context, _options
from ._connection import Connection
from ._frames import DEFINE, GENERATES, SUBMIT, pack, pack_ids
from ._objects import encode_or_explain, put_record
from ._records import LARGEST_INLINE, SIMPLE, encode
from ._references import ObjectRef, ObjectRefGenerator
from ._session import connection as own_connection

_all_simple = SIMPLE.issuperset


class Plan(NamedTuple):
    """What a worker is told of a definition."""

    name: str
    # A reference to the function or the class, or else the method's name.
    target: Any
    origin: _context.Origin | None = None
    retried: bool | tuple[type[BaseException], ...] = False
    # Its result is a list of references, one for each item that it yields.
    dynamic: bool = False
    # For a method, which must keep its actor alive. For an actor, what its handles need.
    actor: Any = None


class Signature:
    """Checks a call's arguments where it is made, once for each way of passing them."""

    def __init__(self, function: Callable[..., Any] | None, skipped: int = 0) -> None:
        self.known: set[object] = set()
        self._signature = None
        try:
            parameters = list(inspect.signature(function).parameters.values()) if function else None
        except (TypeError, ValueError):
            parameters = None
        if parameters is not None:
            skipped *= bool(parameters) and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL
            # Defaults and annotations are left out, as handles carry this to other processes.
            self._signature = inspect.Signature(
                [
                    one.replace(
                        annotation=one.empty,
                        default=one.empty if one.default is one.empty else None,
                    )
                    for one in parameters[skipped:]
                ]
            )

    def check(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape not in self.known and self._signature is not None:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as problem:
                raise TypeError(str(problem)) from None
        if len(self.known) < 100:
            self.known.add(shape)


class Definition:
    """A function, a class or a method with its options, as one run's task manager knows it."""

    def __init__(
        self, connection: Connection, plan: Plan, options: Mapping[str, Any], returns: Any = 1
    ) -> None:
        self.connection, self.name, self.returns = connection, plan.name, returns
        self.results = (
            GENERATES if returns == "streaming" else 1 if returns in (0, "dynamic") else returns
        )
        self.reference: ObjectRef[Plan] = ObjectRef(connection, next(connection.ids))
        text = json.dumps({"name": plan.name, **options}).encode()
        record = encode(connection, plan._replace(dynamic=returns == "dynamic"))
        connection.hold_back(
            pack(len(text) + len(record), DEFINE, self.reference._id, 0, len(text), 0)
            + text
            + record
        )

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs and _all_simple(map(type, args)):
            record = dumps((args, None, None), 5) if args else b""
            if len(record) <= LARGEST_INLINE:
                return self.submit(record)
        # A reference among the arguments themselves is awaited, and replaced by its value.
        places: list[int | str] = [
            place for place, one in enumerate(args) if type(one) is ObjectRef
        ]
        awaited = [one for one in args if type(one) is ObjectRef]
        for key in [key for key, one in kwargs.items() if type(one) is ObjectRef]:
            places.append(key)
            awaited.append(kwargs.pop(key))
        for reference in awaited:
            reference._check(self.connection)
        rest = [None if type(one) is ObjectRef else one for one in args]
        record = encode_or_explain(
            self.connection, (rest, kwargs, places), f"an argument of {self.name}"
        )
        return self.submit(pack_ids([one._id for one in awaited]) + record, len(awaited))

    def submit(self, body: bytes, awaited: int = 0) -> Any:
        connection = self.connection
        if self.returns == 1:
            task = next(connection.ids)
            connection.records[task] = None
            reference: ObjectRef[Any] = ObjectRef(connection, task)
            connection.send(pack(len(body), SUBMIT, task, self.reference._id, 1, awaited) + body)
            return reference
        ids = connection.reserve_ids(1 if self.results == GENERATES else self.results)
        connection.records.update(dict.fromkeys(ids))
        references: list[ObjectRef[Any]] = [ObjectRef(connection, one) for one in ids]
        if self.results == GENERATES:
            connection.items[ids[0]] = []
        connection.send(
            pack(len(body), SUBMIT, ids[0], self.reference._id, self.results, awaited) + body
        )
        if self.results == GENERATES:
            return ObjectRefGenerator(references[0])
        return (
            None
            if self.returns == 0
            else references[0]
            if self.returns == "dynamic"
            else references
        )


class Export:
    """A function or a class, which is pickled once for each run, when it is first called."""

    def __init__(self, target: Any) -> None:
        self.target = target
        self._reference: ObjectRef[Any] | None = None

    def reference(self, connection: Connection, name: str) -> ObjectRef[Any]:
        if self._reference is None or self._reference._connection is not connection:
            self._reference = put_record(
                connection,
                encode_or_explain(connection, self.target, f"{name}, or something that it uses,"),
            )
        return self._reference

    def __getstate__(self) -> dict[str, Any]:
        return {"target": self.target, "_reference": None}


def name_of(target: Any) -> str:
    return getattr(target, "__name__", None) or name_of(getattr(target, "func", type(target)))


def yields(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def returns_of(options: Mapping[str, Any], generator: bool) -> Any:
    returns = options.get("num_returns", "streaming" if generator else 1)
    if returns == "streaming" and not generator:
        raise ValueError("num_returns='streaming' is for a generator")
    return returns


def retried_of(options: Mapping[str, Any]) -> Any:
    retried = options.get("retry_exceptions", False)
    return retried if isinstance(retried, bool) else tuple(retried)


class RemoteFunction:
    """What `remote` makes of a function."""

    def __init__(
        self, export: Export, options: Mapping[str, Any], signature: Signature | None = None
    ) -> None:
        self._export, self._options = export, options
        self._signature = signature or Signature(export.target)
        self._definition: Definition | None = None
        self._origin: _context.Origin | None = None
        functools.update_wrapper(self, export.target, updated=())

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"a remote function is called as {name_of(self._export.target)}.remote(...)"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_definition": None, "_origin": None}

    def options(self, **options: Any) -> RemoteFunction:
        """The same function with other options."""
        _options.checked(options, _options.FOR_TASKS, "tasks")
        merged = {
            name: value for name, value in {**self._options, **options}.items() if value is not None
        }
        return RemoteFunction(self._export, merged, self._signature)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submits a task, and returns a reference to its result at once."""
        if kwargs or len(args) not in self._signature.known:
            self._signature.check(args, kwargs)
        definition = self._definition
        if (
            definition is None
            or definition.connection is not own_connection()
            or self._origin is not _context.Self.origin
        ):
            definition = self._definition = self._define(own_connection())
        return definition.call(args, kwargs)

    def _define(self, connection: Connection) -> Definition:
        options, function = self._options, self._export.target
        name = options.get("name") or name_of(function)
        placement, origin = _options.placement_of(options, 1)
        # Most frameworks give a GPU's memory back only when their process ends.
        placement["max_calls"] = options.get("max_calls", 1 if options.get("num_gpus") else 0)
        placement["retries"] = options.get("max_retries", 3)
        plan = Plan(name, self._export.reference(connection, name), origin, retried_of(options))
        self._origin = _context.Self.origin
        return Definition(connection, plan, placement, returns_of(options, yields(function)))


def remote(*target: Any, **options: Any) -> Any:
    """Makes a function run as tasks, or a class as actors. Use it bare, or with options."""
    if not target:
        return lambda decorated: remote(decorated, **options) if options else remote(decorated)
    if len(target) > 1 or not callable(target[0]):
        raise TypeError("remote takes one function or class, or only options by name")
    if inspect.isclass(target[0]):
        from .actor import ActorClass

        return ActorClass._of(target[0], options)
    if inspect.iscoroutinefunction(target[0]) or inspect.isasyncgenfunction(target[0]):
        raise ValueError(
            "a task cannot be `async def`; call asyncio.run in it, or make it an actor's method"
        )
    return RemoteFunction(Export(target[0]), _options.checked(options, _options.FOR_TASKS, "tasks"))
