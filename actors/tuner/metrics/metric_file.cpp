#include "actors/tuner/metrics/metric_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t block_size = std::uint64_t{256} << 10;
constexpr std::uint64_t hashed_at_each_end = 2048;
constexpr int deepest_folder = 8;

std::string escape_wildcards(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped += contains("*?[\\", c) ? "\\" : "";
    escaped += c;
  }
  return escaped;
}

/// As `matching_files`, where `**/` also stands for any number of folders.
std::vector<std::string> expand(const Path& folder, const std::string& pattern) {
  const std::size_t stars = pattern.find("**/");
  if (stars == std::string::npos) {
    return matching_files(folder, pattern);
  }
  std::vector<std::string> names;
  std::string above = pattern.substr(0, stars);
  for (int depth = 0; depth <= deepest_folder; ++depth, above += "*/") {
    if (depth > 0 && matching_files(folder, above).empty()) {
      break;
    }
    std::ranges::move(expand(folder, above + pattern.substr(stars + 3)), std::back_inserter(names));
  }
  return names;
}

std::uint64_t hash_of_ends(const Path& file, std::uint64_t size) {
  const std::uint64_t part = std::min(size, hashed_at_each_end);
  return fingerprint(read_range(file, 0, part).value_or("") +
                     read_range(file, size - part, part).value_or(""));
}

struct Status {
  std::uint64_t size = 0;
  std::int64_t modified = 0;
};

/// Nothing unless it is a plain file. Opening a pipe would block.
std::optional<Status> status_of(const Path& file) {
  struct stat status = {};
  if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return Status{static_cast<std::uint64_t>(status.st_size),
                status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

MetricFile::MetricFile(pb::Metric metric, Path folder, const Placeholders& values)
    : metric_(std::move(metric)),
      folder_(std::move(folder)),
      shown_pattern_(fill_in(metric_.file(), values)) {
  Placeholders literal = values;
  for (auto& [name, value] : literal) {
    value = escape_wildcards(value);
  }
  pattern_ = fill_in(metric_.file(), literal);
  for (const std::string& name : matches()) {
    if (const std::optional<Status> status = status_of(folder_ / name)) {
      Followed& file = files_[name];
      file.size = status->size;
      file.modified = status->modified;
      file.inherited = {status->size, hash_of_ends(folder_ / name, status->size)};
    }
  }
}

/// A folder stands for the event files below it, as it does for TensorBoard.
std::vector<std::string> MetricFile::matches() const {
  std::vector<std::string> names;
  for (std::string& name : expand(folder_, pattern_)) {
    if (std::error_code ignored; std::filesystem::is_directory(folder_ / name, ignored)) {
      std::ranges::move(expand(folder_, Path(escape_wildcards(name)) / "**/*tfevents*"),
                        std::back_inserter(names));
    } else {
      names.push_back(std::move(name));
    }
  }
  return names;
}

Result<> MetricFile::poll(Writer writer, const Take& take) {
  for (const std::string& name : matches()) {
    if (const Result<> followed = follow(name, files_[name], writer, take); !followed) {
      return bad_input("{}: {}", name, followed.error().message);
    }
  }
  return {};
}

Result<> MetricFile::follow(const std::string& name, Followed& file, Writer writer,
                            const Take& take) {
  const Path path = folder_ / name;
  const Status now = status_of(path).value_or(Status());
  // An empty file may be one that is being rewritten.
  const bool changed = now.size > 0 && (now.size != file.size || now.modified != file.modified);
  file.touched |= changed;
  if (now.size == 0 || !file.touched || (!changed && writer == Writer::running)) {
    return {};
  }
  file.size = now.size;
  file.modified = now.modified;
  const auto holds = [&](const Prefix& prefix) {
    return prefix.size == 0 ||
           (prefix.size <= now.size && hash_of_ends(path, prefix.size) == prefix.hash);
  };
  // A run that repeats an earlier one writes the very same bytes again.
  const bool written_again = writer == Writer::finished && now.size == file.inherited.size;
  const bool all_its_own = file.inherited.size > 0 && (written_again || !holds(file.inherited));
  // Lightning writes its whole file again whenever the header gains a column.
  if (all_its_own || !holds(file.read)) {
    file.inherited = all_its_own ? Prefix() : file.inherited;
    file.read = {};
    file.format.reset();
    file.unparsed.clear();
    file.repeated = 0;
  }
  while (file.read.size < now.size) {
    const bool inherited = file.read.size < file.inherited.size;
    const std::uint64_t end = inherited ? file.inherited.size : now.size;
    const std::string block =
        read_range(path, file.read.size, std::min(block_size, end - file.read.size)).value_or("");
    if (block.empty()) {
      break;
    }
    file.read.size += block.size();
    file.unparsed += block;
    // Inherited rows are parsed only for the header above them.
    if (Result<std::vector<Sample>> samples = parse(file, inherited && file.read.size == end);
        !inherited) {
      TRY(pass_on(name, file, TRY(std::move(samples)), take));
    }
  }
  file.read.hash = hash_of_ends(path, file.read.size);
  return writer == Writer::finished ? pass_on(name, file, TRY(parse(file, true)), take)
                                    : Result<>();
}

Result<std::vector<Sample>> MetricFile::parse(Followed& file, bool complete) {
  if (!file.format) {
    file.format = format_of(file.unparsed, complete, metric_);
  }
  return file.format ? file.format->take(file.unparsed, complete, hints_) : std::vector<Sample>();
}

Result<> MetricFile::pass_on(const std::string& name, Followed& file,
                             const std::vector<Sample>& samples, const Take& take) {
  for (const Sample& sample : samples) {
    if (!sample.value) {
      if (name == source_) {
        take(sample);
      }
      continue;
    }
    const std::uint64_t hash = std::bit_cast<std::uint64_t>(*sample.value) ^
                               std::rotl(std::bit_cast<std::uint64_t>(sample.at.step), 17);
    if (file.repeated < file.taken.size() && file.taken[file.repeated] == hash) {
      ++file.repeated;
      continue;
    }
    const bool goes_on = file.taken.empty() && file.format->spans_files() &&
                         Path(name).parent_path() == Path(source_).parent_path();
    if (!source_.empty() && name != source_ && !goes_on) {
      return bad_input("{} has it too; let the metric's `file` match only one of them", source_);
    }
    source_ = name;
    file.taken.resize(file.repeated++);
    file.taken.push_back(hash);
    take(sample);
  }
  return {};
}

std::string MetricFile::explain_absence() const {
  const auto written =
      std::ranges::find_if(files_, [](const auto& entry) { return entry.second.touched; });
  if (written == files_.end()) {
    return fmt::format("it wrote nothing to any file that matches {}", shown_pattern_);
  }
  const std::string names = hints_.list(metric_.name());
  return names.empty() ? fmt::format("it added none to {}", written->first)
                       : fmt::format("{} has {}", written->first, names);
}

}  // namespace troupe
