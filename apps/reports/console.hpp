#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/files.hpp"

namespace troupe {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json);

/// Results go to stdout, and everything else to stderr. No call waits for their readers.
class Console {
public:
  explicit Console(bool json);

  /// With --json, prints `json` and sends `text` to stderr; otherwise prints `text`.
  void print_result(const Json& json, std::string_view text) {
    print_serialized(json_text(json), text);
  }
  void print_serialized(std::string json, std::string_view text);
  [[nodiscard]] bool owes_json() const { return json_ && !printed_result_; }

  /// A line on stderr, above the status line.
  void say(std::string_view text);
  /// The same for what a run in the background must pass on to the command that started it.
  void announce(const std::string& text) { say(announcements_.emplace_back(text)); }
  [[nodiscard]] const std::vector<std::string>& announcements() const { return announcements_; }

  /// The terminal's width, if stderr is one.
  [[nodiscard]] std::optional<std::size_t> columns() const;
  /// Redraws the lines at the bottom of a terminal.
  void set_status(std::string_view text);

private:
  bool json_;
  Fd json_output_;
  bool terminal_;
  bool printed_result_ = false;
  std::string status_;
  std::vector<std::string> announcements_;
};

/// Makes spdlog's messages of level info and above appear on stderr, with their time. Without this
/// only warnings do, and plainly.
void log_as_service();

}  // namespace troupe
