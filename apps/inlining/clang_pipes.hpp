#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe::inlining {

/// Reads what LLVM's interactive inline advisor writes: a line of JSON that names the features, and
/// for each call site a line, the features as int64, and a newline. A command that compiles several
/// files starts over for each.
class ClangPipes {
public:
  struct Listener {
    std::function<Result<>(const std::vector<std::string>& features)> on_header;
    /// Returns whether to inline.
    std::function<bool(std::span<const std::int64_t> values)> on_call_site;
  };

  explicit ClangPipes(Listener listener) : listener_(std::move(listener)) {}

  /// Takes any piece of the stream, and returns the bytes to answer with.
  Result<std::string> receive(std::string_view bytes);
  [[nodiscard]] bool opened() const { return opened_; }

private:
  Result<> read_header(std::string_view line);

  Listener listener_;
  std::string pending_;
  std::vector<std::int64_t> values_;
  bool opened_ = false;
};

}  // namespace troupe::inlining
