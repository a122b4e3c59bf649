#include "actors/worker/objectives/items.hpp"

#include "actors/base/files.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Result<std::vector<Item>> list_items(
    const Path& folder, const google::protobuf::RepeatedPtrField<std::string>& entries) {
  std::vector<Item> items;
  for (const std::string& entry : entries) {
    const bool pattern =
        entry.find_first_of("*?[") != std::string::npos && !path_exists(folder / entry);
    const auto names = pattern ? matching_files(folder, entry) : std::vector{entry};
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
