#include "actors/worker/objectives/items.hpp"

#include <glob.h>

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

/// As the pattern spells them: relative to `folder` unless it is absolute.
std::vector<std::string> matches_of(const Path& folder, const std::string& pattern) {
  const std::string prefix = pattern.starts_with('/') ? "" : (folder / "").string();
  std::string escaped;
  for (const char c : prefix) {
    escaped += c == '/' ? std::string{c} : std::string{'\\', c};
  }
  glob_t found = {};
  ::glob((escaped + pattern).c_str(), 0, nullptr, &found);  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> names;
  names.reserve(found.gl_pathc);
  for (const std::string_view path : std::span(found.gl_pathv, found.gl_pathc)) {
    names.emplace_back(path.substr(prefix.size()));
  }
  ::globfree(&found);
  return names;
}

}  // namespace

Result<std::vector<Item>> list_items(
    const Path& folder, const google::protobuf::RepeatedPtrField<std::string>& entries) {
  std::vector<Item> items;
  for (const std::string& entry : entries) {
    const bool pattern =
        entry.find_first_of("*?[") != std::string::npos && !path_exists(folder / entry);
    const auto names = pattern ? matches_of(folder, entry) : std::vector{entry};
    if (names.empty()) {
      return bad_setting("items", "{} matches no file", quote(entry));
    }
    for (const std::string& name : names) {
      std::error_code no_file;
      const auto size = static_cast<double>(std::filesystem::file_size(folder / name, no_file));
      items.push_back({name, no_file ? 1 : size});
    }
  }
  return items;
}

}  // namespace troupe
