"""Actors: instances of a class, each in a process of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from . import _context, _options
from ._functions import Definition, Export, Plan, Signature, retried_of, returns_of, yields
from ._objects import value_of
from ._references import ObjectRef
from ._session import connection as own_connection

Function = TypeVar("Function", bound=Callable[..., Any])
_DEFAULT_ASYNC_CALLS = 1000


class _Method(NamedTuple):
    signature: Signature
    options: Mapping[str, Any]
    generator: bool = False


class Shape(NamedTuple):
    """What handles and the worker know of an actor, without its class."""

    class_name: str
    # None for one of a plugin's C++ actors.
    methods: Mapping[str, _Method] | None
    max_task_retries: int = 0
    is_async: bool = False
    concurrency: int = 1
    keeps_state: bool = False
    name: str | None = None


# Every actor has these three, as in Ray.
BUILT_IN: dict[str, Callable[..., Any]] = {
    "__ray_ready__": lambda instance: True,
    "__ray_call__": lambda instance, function, *args, **kwargs: function(instance, *args, **kwargs),
    "__ray_terminate__": lambda instance: exit_actor(),
}


class ActorMethod:
    def __init__(self, actor: ObjectRef[None], name: str, method: _Method) -> None:
        self._actor, self._name, self._method = actor, name, method
        self._definition: Definition | None = None

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(f"an actor's method is called as {self._name}.remote(...)")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_definition": None}

    def options(self, **options: Any) -> ActorMethod:
        merged = {
            **self._method.options,
            **_options.checked(options, _options.FOR_METHODS, "methods"),
        }
        return type(self)(self._actor, self._name, self._method._replace(options=merged))

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the method, and returns a reference to its result at once."""
        if kwargs or len(args) not in self._method.signature.known:
            self._method.signature.check(args, kwargs)
        return (self._definition or self._define()).call(args, kwargs)

    def _define(self) -> Definition:
        self._actor._check(own_connection())
        options = self._method.options
        plan = Plan(
            options.get("name") or self._name,
            self._name.rpartition(".")[2],
            None,
            retried_of(options),
            actor=self._actor,
        )
        known = {"method_of": self._actor._id, "retries": options["max_task_retries"]}
        self._definition = Definition(
            own_connection(), plan, known, returns_of(options, self._method.generator)
        )
        return self._definition


class ActorHandle:
    """It can be passed to tasks and to other actors. The actor ends with the last one."""

    def __init__(self, actor: ObjectRef[None], shape: Shape) -> None:
        self._troupe_actor, self._troupe_shape = actor, shape

    def __class_getitem__(cls, _: object) -> type[ActorHandle]:
        return cls

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_troupe_"):
            raise AttributeError(name)
        shape = self._troupe_shape
        kind, method = ActorMethod, (shape.methods or {}).get(name)
        if shape.methods is None and not name.startswith("_"):
            from ._native import NativeMethod

            kind, method = NativeMethod, _Method(Signature(None), {})
        if method is None:
            raise AttributeError(f"the actor {shape.class_name} has no method {name!r}")
        method = method._replace(
            options={"max_task_retries": shape.max_task_retries, **method.options}
        )
        vars(self)[name] = kind(self._troupe_actor, f"{shape.class_name}.{name}", method)
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        return sorted(self._troupe_shape.methods or ())

    @property
    def _actor_id(self) -> ObjectRef[None]:
        return self._troupe_actor

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, (self._troupe_actor, self._troupe_shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and other._troupe_actor == self._troupe_actor

    def __hash__(self) -> int:
        return hash(self._troupe_actor)

    def __repr__(self) -> str:
        return f"Actor({self._troupe_shape.class_name}, {self._troupe_actor.hex()})"


class ActorClass:
    """What `remote` makes of a class."""

    def __init__(
        self, export: Export, options: Mapping[str, Any], methods: Mapping[str, _Method]
    ) -> None:
        if not isinstance(export, Export):
            raise TypeError(
                "an actor's class cannot be inherited from; inherit from the plain class"
            )
        self._export, self._options, self._methods = export, options, methods
        self.__ray_actor_class__ = export.target
        self.__name__, self.__doc__, self.__module__ = (
            export.target.__name__,
            export.target.__doc__,
            export.target.__module__,
        )

    @classmethod
    def _of(cls, target: type, options: Mapping[str, Any]) -> ActorClass:
        methods = dict.fromkeys(BUILT_IN, _Method(Signature(None), {}))
        for name, member in inspect.getmembers(
            target, lambda one: inspect.isroutine(one) and hasattr(inspect.unwrap(one), "__code__")
        ):
            unbound = not inspect.ismethod(member) and not isinstance(
                inspect.getattr_static(target, name, None), staticmethod
            )
            methods[name] = _Method(
                Signature(member, int(unbound)),
                getattr(member, "_troupe_options", {}),
                yields(member),
            )
        if target.__init__ is object.__init__:  # type: ignore[misc]
            methods["__init__"] = _Method(Signature(lambda: None), {})
        return cls(
            Export(target), _options.checked(options, _options.FOR_ACTORS, "actors"), methods
        )

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(f"an actor is made with {self.__name__}.remote(...)")

    def __getattr__(self, name: str) -> Any:
        """Its static methods and constants can be used as those of the plain class."""
        if name.startswith("__") or name == "_export":
            raise AttributeError(name)
        return getattr(self._export.target, name)

    def options(self, **options: Any) -> ActorClass:
        """The same class with other options."""
        _options.checked(options, _options.FOR_ACTORS, "actors")
        merged = {
            name: value for name, value in {**self._options, **options}.items() if value is not None
        }
        return ActorClass(self._export, merged, self._methods)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Starts an actor, and returns its handle at once."""
        if "__init__" in self._methods:
            self._methods["__init__"].signature.check(args, kwargs)
        options, target = self._options, self._export.target
        members = [getattr(target, name, None) for name in self._methods]
        is_async = any(
            inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one) for one in members
        )
        concurrency = options.get("max_concurrency", _DEFAULT_ASYNC_CALLS if is_async else 1)
        keeps_state = bool(options.get("keep_state"))
        if keeps_state and (
            concurrency > 1 or is_async or not {"save", "restore"} <= set(self._methods)
        ):
            raise ValueError(
                "keep_state is for an actor with `save` and `restore` that runs one call at a time"
            )
        shape = Shape(
            self.__name__,
            self._methods,
            options.get("max_task_retries", 0),
            is_async,
            concurrency,
            keeps_state,
            options.get("name"),
        )
        exported = self._export.reference(own_connection(), f"the class {self.__name__}")
        restarts = options.get("max_restarts", 3 if keeps_state else 0)
        return start(
            shape,
            exported,
            {**options, "max_restarts": restarts},
            lambda definition: definition.call(args, kwargs),
        )


def start(
    shape: Shape,
    target: Any,
    options: Mapping[str, Any],
    construct: Callable[[Definition], ObjectRef[None]],
    **more: object,
) -> ActorHandle:
    name = options.get("name", "")
    namespace = options.get("namespace", _context.Self.namespace)
    if options.get("get_if_exists") and not name:
        raise ValueError("get_if_exists needs a name")
    if options.get("get_if_exists") and (known := _find(name, namespace)):
        return known
    placement, origin = _options.placement_of(options, 0)
    placement["retries"] = options["max_restarts"]
    ordered = shape.concurrency == 1 and not shape.is_async
    placement["actor"] = {
        "name": name,
        "namespace": namespace,
        "detached": options.get("lifetime") == "detached",
        "ordered": ordered,
        **more,
    }
    definition = Definition(
        own_connection(), Plan(shape.class_name, target, origin, actor=shape), placement
    )
    handle = ActorHandle(construct(definition), shape)
    holder = _find(name, namespace) if name else None
    if holder is not None and holder != handle and not options.get("get_if_exists"):
        raise ValueError(
            f"the name {name!r} is taken; get_actor gives that actor, and kill frees its name"
        )
    return holder or handle


def _find(name: str, namespace: str, actor_id: int = 0) -> ActorHandle | None:
    connection = own_connection()
    found = connection.ask("actor", name=name, namespace=namespace, id=actor_id)
    if found is None:
        return None
    actor: ObjectRef[None] = ObjectRef(connection, found["id"])
    definition: ObjectRef[Plan] = ObjectRef(connection, found["definition"])
    return ActorHandle(actor, value_of(connection, definition._id).actor)


def get_actor(name: str, namespace: str | None = None) -> Any:
    """The handle of the actor with that name. Raises ValueError if there is none."""
    own_connection()
    namespace = _context.Self.namespace if namespace is None else namespace
    if (handle := _find(name, namespace)) is None:
        advice = (
            ""
            if namespace == _context.Self.namespace
            else "; to find another script's, give troupe.init() the namespace that it gave"
        )
        raise ValueError(f"no actor has the name {name!r}{advice}")
    return handle


def kill(actor: ActorHandle, *, no_restart: bool = True) -> None:
    """Kills its process at once. Its calls raise RayActorError."""
    if not isinstance(actor, ActorHandle):
        raise ValueError(
            f"kill takes an actor's handle, not a {type(actor).__name__}; for a task, use cancel"
        )
    actor._troupe_actor._check(own_connection())
    own_connection().tell("kill", id=actor._troupe_actor._id, may_restart=not no_restart)


def method(**options: Any) -> Callable[[Function], Function]:
    """Gives one of an actor's methods options of its own."""
    given = _options.checked(options, _options.FOR_METHODS, "methods")

    def decorate(function: Function) -> Function:
        function._troupe_options = given  # type: ignore[attr-defined]
        return function

    return decorate


class ActorExit(BaseException):
    """Raised by `exit_actor`."""


def exit_actor() -> NoReturn:
    """Ends the calling actor for good, with its exit handlers."""
    if not _context.Self.actor:
        raise TypeError("exit_actor can only be called in an actor")
    raise ActorExit
