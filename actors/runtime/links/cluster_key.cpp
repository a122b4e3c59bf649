#include "actors/runtime/links/cluster_key.hpp"

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Result<ClusterKey> ClusterKey::load(const Path& file) {
  constexpr std::size_t shortest = 32;
  const auto content = read_file(file, 4096);
  if (!content) {
    return bad_input("no cluster key: {}", content.error().message);
  }
  std::string_view text = *content;
  text = trim(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  if (text.size() < shortest) {
    return bad_input("{} is too short to be a cluster key; copy the coordinator's cluster.key",
                     file.string());
  }
  return ClusterKey{sha256({text})};
}

Result<ClusterKey> ClusterKey::load_or_create(const Path& file) {
  if (!path_exists(file)) {
    TRY(replace_file(file, {to_hex(random_bytes(32)), "\n"}, 0600));
  }
  return load(file);
}

}  // namespace troupe
