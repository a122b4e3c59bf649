#include "apps/reports/console.hpp"

#include <fcntl.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/output.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

/// Otherwise the next file opened would take a closed stream's number, and receive its output.
void fill_closed_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) {
      ::open("/dev/null", O_RDWR);
    }
  }
}

std::string back_to_start(const std::string& status) {
  const auto lines = std::ranges::count(status, '\n');
  return lines == 0 ? "\r" : fmt::format("\r\x1b[{}A", lines);
}

class StderrSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& entry) override {
    spdlog::memory_buf_t line;
    formatter_->format(entry, line);
    Output::of(STDERR_FILENO).say({line.data(), line.size()});
  }
  void flush_() override {}
};

void set_log_level(spdlog::level::level_enum level) {
  spdlog::set_level(environment_variable("TROUPE_DEBUG") ? spdlog::level::debug : level);
}

}  // namespace

std::string json_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Console::Console(bool json)
    : json_(json),
      terminal_(::isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb") {
  fill_closed_streams();
  if (json_) {
    // Whatever a plugin prints must not reach the real stdout.
    json_output_ = Fd(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("troupe", std::make_shared<StderrSink>()));
  spdlog::set_pattern(fmt::format("{}%l: %v", terminal_ ? erase_line : ""));
  set_log_level(spdlog::level::warn);
}

void Console::print_serialized(std::string json, std::string_view text) {
  set_status("");
  std::ignore = std::fflush(stdout);
  Output::of(STDOUT_FILENO).print(std::string(text));
  if (owes_json()) {
    Output::of(json_output_.get()).print(std::move(json) + '\n');
  }
  printed_result_ = true;
}

void Console::say(std::string_view text) {
  Output::of(STDERR_FILENO)
      .say(fmt::format("{}{}\n{}", status_.empty() ? "" : back_to_start(status_) + "\x1b[J", text,
                       status_));
}

std::optional<std::size_t> Console::columns() const {
  if (!terminal_) {
    return std::nullopt;
  }
  winsize size = {};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void Console::set_status(std::string_view text) {
  // A stopped terminal needs no frames that will be out of date when it goes on.
  if (!terminal_ || (!text.empty() && !Output::of(STDERR_FILENO).is_idle())) {
    return;
  }
  // A line that wrapped would throw the count of lines off.
  std::string fitted;
  for (const std::string& line : split(text, '\n')) {
    fitted += (fitted.empty() ? "" : "\x1b[K\n") + line.substr(0, columns().value_or(80) - 1);
  }
  if (fitted != status_) {
    // Overwriting and then erasing the rest does not flicker.
    Output::of(STDERR_FILENO).say(fmt::format("{}{}\x1b[J", back_to_start(status_), fitted));
    status_ = std::move(fitted);
  }
}

void log_as_service() {
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S %l: %v");
  set_log_level(spdlog::level::info);
}

}  // namespace troupe
