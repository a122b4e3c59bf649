#include "actors/experiment/submission/edit_watch.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "actors/base/text.hpp"
#include "actors/experiment/submission/inputs.hpp"
#include "actors/experiment/submission/named_files.hpp"
#include "actors/experiment/submission/source_files.hpp"

namespace troupe {
namespace {

/// How source code uses a file. Of several uses, the highest counts.
enum class Use : std::uint8_t { none, read, maybe_written };

/// What a line of source does with the file of this name.
Use use_in(std::string_view line, const std::string& name) {
  const std::size_t at = line.find(name);
  if (at == std::string_view::npos || trim(line).starts_with('#') ||
      (at > 0 && contains(name_characters, line[at - 1]))) {
    return Use::none;
  }
  const std::string before(line.substr(0, at));
  const std::string rest = lower_case(before + ' ' + std::string(line.substr(at + name.size())));
  if (contains_any(before, {"sed -i", "cp ", "mv "})) {
    return Use::maybe_written;
  }
  // Outside quotes the name is prose, or part of a shell command, whose outputs were found earlier.
  if (!contains_any(line, {name + '"', name + '\''})) {
    return Use::none;
  }
  const bool writes =
      contains_any(rest, {"\"w", "'w", "\"a\"", "'a'", "write", "save", "dump", "copy"});
  return !writes && contains_any(rest, {"load", "read", "open(", "exec", "python", "bash"})
             ? Use::read
             : Use::maybe_written;
}

bool is_in_configuration_folder(const Path& file) {
  return std::ranges::any_of(file.parent_path(), [](const Path& part) {
    return is_one_of(part.string(), {"conf", "config", "configs", "cfg"});
  });
}

}  // namespace

EditWatch::EditWatch(pb::RunSpec spec, const Registry& registry)
    : spec_(std::move(spec)), registry_(registry), folder_(spec_.folder()) {
  for (const pb::Input& input : spec_.inputs().files()) {
    if (input.whole_folder() && spec_.inputs().uses_folder()) {
      watch_folder(input.path() == "*" ? folder_ : (folder_ / input.path()).lexically_normal());
    } else if (input.role() != pb::Input::POSSIBLE_OUTPUT && !input.listed() &&
               !input.whole_folder()) {
      Watched& file = files_[input.path()];
      file.submitted = input.fingerprint();
      file.certain = input.role() == pb::Input::CERTAIN;
    }
  }
  for (const pb::Input& input : spec_.inputs().files()) {
    if (input.role() == pb::Input::POSSIBLE_OUTPUT) {
      files_.erase(input.path());
    }
  }
}

/// The run's record has one entry for a whole large folder. So its files are compared with what
/// they hold now, and not with what was submitted.
void EditWatch::watch_folder(const Path& folder) {
  SourceSearch search({});
  search.add_root(folder);
  for (const Path& file : search.found()) {
    const std::string path = file.lexically_relative(folder_);
    if (const auto now = fingerprint_of_input(file); now && !files_.contains(path)) {
      files_[path].submitted = *now;
    }
  }
}

std::vector<std::string> EditWatch::edited() {
  std::vector<std::string> paths;
  for (auto& [path, file] : files_) {
    // A missing file is no edit yet, since an editor may be in the middle of saving it.
    if (struct stat status = {}; ::stat((folder_ / path).c_str(), &status) == 0) {
      const std::string stamp =
          fmt::format("{} {} {}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
      if (std::exchange(file.stamp, stamp) != stamp) {
        file.differs =
            fingerprint_of_input(folder_ / path).value_or(file.submitted) != file.submitted;
      }
    }
    if (file.differs) {
      paths.push_back(path);
    }
  }
  return paths;
}

bool EditWatch::may_be_output(const std::string& path) {
  std::optional<bool>& verdict = files_.at(path).may_be_output;
  if (!verdict) {
    verdict = judge(path);
  }
  return *verdict;
}

bool EditWatch::judge(const std::string& path) const {
  const Path file = (folder_ / path).lexically_normal();
  if (find_named_files(spec_, registry_).written.contains(file) ||
      (!is_code(file) && is_named_like_output(path))) {
    return true;
  }
  const std::string name = file.filename();
  Use use = Use::none;
  for (const auto& [other, unused] : files_) {
    if (other == path || !is_code(other)) {
      continue;
    }
    if (const std::string source = read_file(folder_ / other, largest_source).value_or("");
        contains(source, name)) {
      for (const std::string& line : split(source, '\n')) {
        use = std::max(use, use_in(line, name));
      }
    }
  }
  if (use != Use::none) {
    return use == Use::maybe_written;
  }
  // Libraries save their settings under names that the project's source never spells out.
  return !is_code(file) && !files_.at(path).certain && !is_in_configuration_folder(path);
}

}  // namespace troupe
