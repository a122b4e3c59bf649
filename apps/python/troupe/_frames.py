"""What a process and the task manager say to each other. actors/tasks/frames.hpp explains it."""

import struct

PROTOCOL = 1
COUNTER_BITS = 40

# The size of the body, the kind, and the fields a to d.
HEADER = struct.Struct("=IIQQII")
pack = HEADER.pack

HELLO, PUT, DEFINE, SUBMIT, RESULT, YIELD, STATE, HOLD = range(1, 9)
DROP, WATCH, BLOCKED, GIVEN_BACK, SEEN, LOST, ASK = range(9, 16)
READY, GIVEN, RUN, ITEM, CANCEL, ANSWER, LOG, FORGET, QUIT = range(32, 41)

# Verdicts.
MORE, DONE, RETRY, EXIT = range(4)
GENERATES = 2**32 - 1

# A mark, the kind of error, how many references, parts and bytes of text there are, and the object.
RECORD = struct.Struct("=BBxxIIIQ")
# The first byte of a record that is a bare pickle.
PICKLE = 0x80
BY_USER, CANCELLED, WORKER_CRASHED, ACTOR_DIED = range(1, 5)
OBJECT_LOST, UNSCHEDULABLE, OUT_OF_MEMORY, NOT_STARTED = range(5, 9)


def pack_ids(ids: "list[int]") -> bytes:
    return struct.pack(f"={len(ids)}Q", *ids)
