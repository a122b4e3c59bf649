#include "actors/net/cluster_key.hpp"

#include <unistd.h>

#include <cerrno>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"

namespace troupe {

Result<ClusterKey> ClusterKey::load(const Path& file) {
  const auto content = read_file(file, 4096);
  if (!content) {
    return bad_input("no cluster key: {}", content.error().message);
  }
  return of(*content, file.string());
}

Result<ClusterKey> ClusterKey::of(std::string_view text, const std::string& source) {
  constexpr std::size_t shortest = 32;
  text = trim(without_byte_order_mark(text));
  if (text.size() < shortest) {
    return bad_input("{} is too short to be a cluster key; copy the coordinator's cluster.key",
                     source);
  }
  return ClusterKey{sha256({text})};
}

Result<ClusterKey> ClusterKey::load_or_create(const Path& file) {
  if (!path_exists(file)) {
    // Several may get here at once, and all must end up with one key.
    const Path staged = TRY(stage_file(file.string() + '.' + to_hex(random_bytes(4)),
                                       {to_hex(random_bytes(32)), "\n"}, 0600));
    if (::link(staged.c_str(), file.c_str()) != 0 && errno != EEXIST) {
      TRY(rename_file(staged, file));
    }
    ::unlink(staged.c_str());
    TRY(sync_folder(file.parent_path()));
  }
  return load(file);
}

}  // namespace troupe
