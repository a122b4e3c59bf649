// What Python processes and the task manager say to each other. The other end of this is
// apps/python/troupe/_frames.py. Calls are too frequent for JSON, so a frame is a Header and bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Names a value, and also the task, actor, definition or placement group that the value stands
/// for. Its upper bits are the number of the process that made it.
using RefId = std::uint64_t;
inline constexpr unsigned ref_counter_bits = 40;

/// Changes whenever the frames do, as a script's package may be older than the program.
inline constexpr std::uint32_t python_protocol = 1;

/// `a` to `d` are the fields of the header.
enum class Op : std::uint8_t {
  hello = 1,   ///< c: the protocol. a: the script of the process that it was forked from, or 0.
  put,         ///< The value of a.
  define,      ///< Definition a: c bytes of JSON for the task manager, and a value for workers.
  submit,      ///< Task a of definition b, with c results: d references, and then the arguments.
  result,      ///< Result c of task a. d has the `Verdict`.
  yield,       ///< Generator a has made its item c, which is b.
  state,       ///< The actor's state, which counts once the next result has come.
  hold,        ///< The process has one more reference to a.
  drop,        ///< It has one fewer to each of these.
  watch,       ///< It wants `ready` for each of these.
  blocked,     ///< Its task waits for others if c is 1, and goes on if c is 0.
  given_back,  ///< It has not begun task a: it is busy, or an argument must be rebuilt.
  seen,        ///< The error in a has been raised.
  lost,        ///< The object b, which held the value of a, is gone.
  ask,         ///< JSON, which gets an `answer` unless a is 0.

  ready = 32,  ///< The value of a.
  given,       ///< The same, for the next `run`. With c = 1 it is a definition, and with 2 a state.
  run,         ///< As `submit`, without the references.
  item,        ///< As `yield`.
  cancel,      ///< Task a.
  answer,      ///< JSON, for question a. The answer to `hello` has the number 0.
  log,         ///< Lines that process a has printed to stream c, after d bytes of its name.
  forget,      ///< Every definition that it has been given.
  quit,
};

/// What follows from a task's result.
enum class Verdict : std::uint8_t { more, done, retry, exit };

/// In place of a task's number of results.
inline constexpr std::uint32_t generates = UINT32_MAX;

struct Header {
  /// Of what follows the header.
  std::uint32_t size = 0;
  std::uint32_t op = 0;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint32_t c = 0;
  std::uint32_t d = 0;
};

struct Frame {
  Op op;
  std::uint64_t a = 0;
  std::uint64_t b = 0;
  std::uint32_t c = 0;
  std::uint32_t d = 0;
  std::string_view body = {};
};

template <class Plain>
std::string_view bytes_of(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

inline void append_frame(std::string& output, const Frame& frame) {
  output +=
      bytes_of(Header{static_cast<std::uint32_t>(frame.body.size()),
                      static_cast<std::uint32_t>(frame.op), frame.a, frame.b, frame.c, frame.d});
  output += frame.body;
}

/// Hands `take` each whole frame, and returns what is left.
template <class Take>
std::string_view for_each_frame(std::string_view input, const Take& take) {
  for (Header header; input.size() >= sizeof header;
       input.remove_prefix(sizeof header + header.size)) {
    std::memcpy(&header, input.data(), sizeof header);
    if (input.size() - sizeof header < header.size) {
      break;
    }
    take(Frame{static_cast<Op>(header.op), header.a, header.b, header.c, header.d,
               input.substr(sizeof header, header.size)});
  }
  return input;
}

inline std::vector<RefId> ids_in(std::string_view bytes) {
  std::vector<RefId> ids(bytes.size() / sizeof(RefId));
  bytes.copy(reinterpret_cast<char*>(ids.data()), ids.size() * sizeof(RefId));
  return ids;
}

/// Each is an exception of apps/python/troupe/exceptions.py.
enum class Raised : std::uint8_t {
  nothing,
  by_user,
  cancelled,
  worker_crashed,
  actor_died,
  object_lost,
  unschedulable,
  out_of_memory,
  not_started,
};

/// A value travels as a *record*. That is a bare pickle, or else it starts with this. Then come the
/// references that it contains, the sizes of its parts, a text, and the parts that are not in an
/// object.
struct RecordHeader {
  std::uint8_t mark = 1;
  Raised raised = Raised::nothing;
  std::uint16_t unused = 0;
  std::uint32_t references = 0;
  std::uint32_t parts = 0;
  std::uint32_t text = 0;
  std::uint64_t object = 0;
};

inline RecordHeader header_of(std::string_view record) {
  RecordHeader header;
  if (record.size() >= sizeof header && static_cast<std::uint8_t>(record.front()) == header.mark) {
    std::memcpy(&header, record.data(), sizeof header);
  }
  return header;
}

inline std::vector<RefId> references_in(std::string_view record) {
  const std::size_t count = header_of(record).references;
  return ids_in(count == 0 ? "" : record.substr(sizeof(RecordHeader), count * sizeof(RefId)));
}

inline std::string_view text_in(std::string_view record) {
  const RecordHeader header = header_of(record);
  const std::size_t start =
      sizeof header + sizeof(RefId) * (std::size_t{header.references} + header.parts);
  return start > record.size() ? "" : record.substr(start, header.text);
}

inline std::string error_record(Raised raised, std::string_view text) {
  return std::string(bytes_of(RecordHeader{.raised = raised,
                                           .text = static_cast<std::uint32_t>(text.size())}))
      .append(text);
}

/// Python's `None`.
inline constexpr std::string_view none_record = "\x80\x05N.";

}  // namespace troupe
