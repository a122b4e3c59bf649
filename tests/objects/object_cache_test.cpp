#include "actors/objects/object_cache.hpp"

#include "actors/objects/store_client.hpp"
#include "tests/support/support.hpp"

namespace troupe {
namespace {

using testing::must;

ObjectCache::Content mebibyte_of(char filling) {
  return {1 << 20, "", must(memory_file("test", std::string(1 << 20, filling)))};
}

TEST_CASE("the least recently used objects spill to files without names, up to the bound") {
  const testing::TemporaryFolder folder;
  ObjectCache cache(folder.path(), {.memory = 2 << 20, .disk = 2 << 20});
  for (const char filling : std::string("abcd")) {
    must(cache.add({1, filling}, mebibyte_of(filling)));
    cache.find({1, 'a'});
  }
  CHECK(std::filesystem::is_empty(folder.path()));
  for (const char filling : std::string("abcd")) {
    const auto content = cache.find({1, filling});
    CHECK(must(map_object(content->file, content->size)).bytes() == std::string(1 << 20, filling));
    const Path file =
        std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", content->file.get()));
    CHECK((file.parent_path() == folder.path()) == (filling == 'b' || filling == 'c'));
  }
  CHECK_MENTIONS(testing::error_of(cache.add({1, 'e'}, mebibyte_of('e'))),
                 "has no room for 1 MiB more");
  cache.drop({1, 'b'});
  must(cache.add({2, 'e'}, mebibyte_of('e')));
  cache.drop_run(1);
  CHECK(cache.find({1, 'a'}) == nullptr);
  CHECK(cache.find({2, 'e'}) != nullptr);
}

TEST_CASE("an object that cannot be spilled is refused, and the others stay") {
  ObjectCache cache("/nowhere", {.memory = 1 << 20, .disk = 8 << 20});
  must(cache.add({1, 1}, mebibyte_of('a')));
  CHECK_MENTIONS(testing::error_of(cache.add({1, 2}, mebibyte_of('b'))),
                 "cannot spill to /nowhere");
  CHECK(cache.find({1, 1}) != nullptr);
  CHECK(cache.find({1, 2}) == nullptr);
}

}  // namespace
}  // namespace troupe
