#include "actors/store/files/folder.hpp"

#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

pb::FilePiece piece(const std::string& path, std::uint64_t offset, const std::string& data) {
  pb::FilePiece made;
  made.mutable_file()->set_path(path);
  made.mutable_file()->set_size(4);
  made.set_offset(offset);
  made.set_data(data);
  made.set_last(offset + data.size() == 4);
  made.set_replacer(1);
  return made;
}

TEST_CASE("no path or link leads a read or a write out of its folder") {
  const TemporaryFolder outer;
  const Path root = outer.path() / "root";
  must(make_folders(root));
  must(write_file(outer.path() / "other", {"kept"}));
  std::filesystem::create_symlink("..", root / "up");
  for (const std::string& path :
       {std::string("../other"), std::string("up/other"), std::string("a/../../other"),
        (outer.path() / "other").string(), std::string()}) {
    CHECK_MESSAGE(!write_piece(root, piece(path, 0, "lost")), path);
    CHECK_MESSAGE(!read_piece(root, path, 0), path);
  }
  std::filesystem::create_symlink("../other", root / "link");
  must(write_piece(root, piece("link", 0, "mine")));
  CHECK(must(read_file(outer.path() / "other", 10)) == "kept");
}

TEST_CASE("a file is replaced only once it is whole, and a repeated piece does no harm") {
  const TemporaryFolder folder;
  must(write_piece(folder.path(), piece("a/file", 0, "old!")));
  must(write_piece(folder.path(), piece("a/file", 0, "ne")));
  CHECK(must(read_file(folder.path() / "a/file", 10)) == "old!");
  for (int time = 0; time < 2; ++time) {
    must(write_piece(folder.path(), piece("a/file", 2, "w!")));
    CHECK(must(read_file(folder.path() / "a/file", 10)) == "new!");
  }
}

}  // namespace
}  // namespace troupe::testing
