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

TEST_CASE("a link is copied as a link if it stays inside the listed folder, and only then") {
  const TemporaryFolder outer;
  const Path root = outer.path() / "root";
  must(make_folders(root / "top/in"));
  must(write_file(root / "beside", {"x"}));
  const std::map<std::string, Path> links{
      {"plain", "in"},         {"in/up", ".."},           {"whole", root / "top/in"},
      {"detour", "../top/in"}, {"dangling", "in/none"},   {"followed", "../beside"},
      {"through", "in/up/.."}, {"outside", outer.path()}, {"circle", "circle"}};
  for (const auto& [name, target] : links) {
    std::filesystem::create_symlink(target, root / "top" / name);
  }
  std::map<std::string, std::string> listed;
  const pb::FileList page = must(list_page(root, "top", ""));
  for (const pb::FileEntry& entry : page.entries()) {
    if (is_link(entry)) {
      listed[entry.path()] = entry.link();
      must(write_link(outer.path(), entry));
      CHECK(std::filesystem::read_symlink(outer.path() / entry.path()) == entry.link());
    }
  }
  CHECK(listed == std::map<std::string, std::string>{{"top/plain", "in"},
                                                     {"top/in/up", ".."},
                                                     {"top/whole", "in"},
                                                     {"top/detour", "in"},
                                                     {"top/dangling", "in/none"}});

  pb::FileEntry link;
  link.set_path("top/new");
  for (const char* target : {"../..", "/etc", "in/up/../.."}) {
    link.set_link(target);
    CHECK_MESSAGE(!write_link(root, link), target);
  }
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
