"""Using a plugin's C++ actors, with dictionaries for their messages."""

from __future__ import annotations

import base64
import json
import math
import pickle
from collections.abc import Mapping
from typing import Any

from . import _options
from ._objects import put_record, record_of, value_of
from ._records import assemble, is_error, object_of
from ._references import ObjectRef
from ._session import connection as own_connection
from .actor import ActorMethod, Shape, start

_OPTIONS = (
    "num_cpus",
    "num_gpus",
    "memory",
    "label_selector",
    "name",
    "namespace",
    "lifetime",
    "get_if_exists",
    "max_restarts",
)


def _object_for(reference: ObjectRef[Any]) -> ObjectRef[Any]:
    """A reference whose bytes are in the object store. A small value's are not there yet."""
    connection = reference._connection
    record = record_of(connection, reference._id)
    if object_of(record) and not is_error(record):
        return reference
    value = value_of(connection, reference._id, record)
    try:
        raw = pickle.PickleBuffer(value).raw()
    except TypeError:
        raise TypeError(
            f"C++ can read an array or bytes, and {reference} is a {type(value).__name__}"
        ) from None
    return put_record(
        connection, assemble(connection, [raw, memoryview(pickle.dumps(None))], [0, 0], store=True)
    )


def _as_json(fields: Mapping[str, Any], references: list[ObjectRef[Any]]) -> str:
    """Protobuf's JSON form. It adds to `references` those that it has named."""

    def convert(value: Any) -> Any:
        if isinstance(value, ObjectRef):
            references.append(_object_for(value))
            return (
                f"troupe-object:{object_of(record_of(value._connection, references[-1]._id)):016x}"
            )
        if isinstance(value, (bytes, bytearray, memoryview)):
            return base64.b64encode(value).decode()
        if hasattr(value, "tolist"):
            return convert(value.tolist())
        if isinstance(value, float) and not math.isfinite(value):
            return json.dumps(value)
        if isinstance(value, Mapping):
            return {key: convert(one) for key, one in value.items()}
        return [convert(one) for one in value] if isinstance(value, (list, tuple, range)) else value

    return json.dumps(convert(fields))


class NativeMethod(ActorMethod):
    def remote(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> Any:
        """Sends the request of this name. Its reply is a dictionary too."""
        references: list[ObjectRef[Any]] = []
        text = f"{self._name.rpartition('.')[2]} {_as_json({**(fields or {}), **more}, references)}"
        record = assemble(own_connection(), [], references=references, text=text.encode())
        return (self._definition or self._define()).submit(record)


def spawn(actor_type: str, params: Mapping[str, Any] | None = None, /, **options: Any) -> Any:
    """Starts one of the C++ actors of `init`'s plugins, in a process of its own."""
    given = _options.checked(options, _OPTIONS, "C++ actors")
    references: list[ObjectRef[Any]] = []
    restarts = given.get("max_restarts", 3)
    native = {
        "type": actor_type,
        "params": _as_json(params or {}, references),
        "cpus": max(0.001, given.get("num_cpus", 1)),
        "gpus": given.get("num_gpus", 0),
        "memory": int(given.get("memory", 0)),
        "labels": given.get("label_selector", {}),
        "max_restarts": 2**31 if restarts < 0 else restarts,
    }
    record = assemble(own_connection(), [], references=references)
    # The directory restarts it, and not the task manager.
    own = {**given, "max_restarts": 0}
    return start(
        Shape(actor_type, None),
        None,
        own,
        lambda definition: definition.submit(record),
        native=native,
    )
