#include "actors/node/crash_report.hpp"

#include <nlohmann/json.hpp>

#include <sys/stat.h>
#include <algorithm>
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_kept = std::size_t{64} << 10;
constexpr std::size_t longest_traceback = 6000;
constexpr std::size_t frames_shown = 12;
/// A traceback that is older than this when the process ends was only logged.
constexpr double seconds_to_exit = 10;

/// What PyTorch's `record` decorator has written.
std::string recorded_traceback(const Path& file) {
  using nlohmann::json;
  const json record = json::parse(read_file(file, 1 << 20).value_or(""), nullptr, false);
  for (const char* key : {"/message/extraInfo/py_callstack", "/message/message", "/message"}) {
    if (const json::json_pointer path(key); record.contains(path) && record.at(path).is_string()) {
      const auto& text = record.at(path).get_ref<const std::string&>();
      return text.substr(text.size() - std::min(text.size(), longest_traceback));
    }
  }
  return "";
}

/// Python dumps its main thread last, with the innermost frame first.
std::string main_stack(std::string_view dump) {
  dump = dump.substr(0, dump.find("\nExtension modules"));
  const std::size_t start = dump.rfind("(most recent call first)");
  if (start == std::string_view::npos) {
    return "";
  }
  std::string stack = "Stack ";
  const std::vector<std::string> lines = split(dump.substr(start), '\n');
  for (std::size_t i = 0; i < std::min(lines.size(), frames_shown) && !lines[i].empty(); ++i) {
    stack += lines[i] + '\n';
  }
  return stack;
}

/// The disk that a file is on, or would be on if it were made.
dev_t disk_of(Path path) {
  struct stat status = {};
  while (::stat(path.c_str(), &status) != 0 && path.has_relative_path()) {
    path = path.parent_path();
  }
  return status.st_dev;
}

}  // namespace

bool tells_of_full_disk(std::string_view words, const Path& folder) {
  return std::ranges::any_of(split(words, '\n'), [&](const std::string& line) {
    if (!contains(line, "No space left on device") && !contains(line, "Disk quota exceeded") &&
        !contains(line, "disk is full")) {
      return false;
    }
    // The line may begin with the path of the program.
    for (std::size_t at = line.find(':'); (at = line.find('/', at)) != std::string::npos; ++at) {
      if (contains(" '\"<", line[at - 1])) {
        const std::string file = line.substr(at, line.find_first_of(" '\">:", at) - at);
        return disk_of(file) == disk_of(folder);
      }
    }
    return true;
  });
}

bool CrashReport::hear(std::string_view text) {
  if (stopped_at_ > 0) {
    after_stop_ += text.substr(0, most_kept - after_stop_.size());
  } else if (contains(text, "Traceback (most recent call last)")) {
    raised_at_ = wall_time();
    return true;
  }
  return false;
}

void CrashReport::note_stop() { stopped_at_ = wall_time(); }

void CrashReport::explain(pb::Exit& exit, const Path& error_file) const {
  const double end = stopped_at_ > 0 ? stopped_at_ : wall_time();
  exit.set_raised(end - raised_at_ < seconds_to_exit);
  exit.set_at(exit.raised() ? raised_at_ : end);
  const std::string better =
      exit.cause() == pb::Exit::HUNG ? main_stack(after_stop_) : recorded_traceback(error_file);
  if (!better.empty()) {
    exit.set_detail(indent(better));
  }
}

}  // namespace troupe
