#include "actors/process/bundle.hpp"

#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/process/program.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view loader_name = "loader";
constexpr std::string_view starter = R"(#!/bin/sh
# Starts Troupe with its own loader and libraries, which its children do not inherit.
self=$0
[ ! -L "$self" ] || self=$(readlink -f "$self")
case $self in /*) ;; *) self=$PWD/$self ;; esac
lib=${self%/*}/../lib
# The loader's option replaces the variable, through which a GPU's driver may have to be found.
exec "$lib/loader" --library-path "$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$lib/troupe" "$@"
)";

/// Parts of glibc that this program does without, but that a driver or a plugin may ask for. The
/// host's own would not load, as each works only with the libc that it was built with.
constexpr std::array rest_of_glibc{"libanl.so.1",    "libdl.so.2", "libm.so.6",   "libpthread.so.0",
                                   "libresolv.so.2", "librt.so.1", "libutil.so.1"};

/// A bundle runs the loader as the program, and the kernel then reports no loader's address.
bool in_bundle() {
  return ::getauxval(AT_BASE) == 0 || fs::read_symlink("/proc/self/exe").filename() == loader_name;
}

/// The libraries that are loaded now. At start-up, those include no plugin or device driver.
std::vector<Path> linked_libraries() {
  std::vector<Path> found;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        if (std::string_view(info->dlpi_name).find('/') != std::string_view::npos) {
          static_cast<std::vector<Path>*>(list)->emplace_back(info->dlpi_name);
        }
        return 0;
      },
      &found);
  return found;
}

// NOLINTNEXTLINE(cert-err58-cpp): it must be taken before anything else is loaded.
const std::vector<Path> libraries = linked_libraries();

}  // namespace

Path own_program() {
  const Path running = fs::read_symlink("/proc/self/exe");
  return in_bundle() ? running.parent_path().parent_path() / "bin/troupe" : running;
}

Path own_executable() { return in_bundle() ? own_program() : "/proc/self/exe"; }

Result<Bundle> Bundle::of_this_program() {
  const Path running = fs::read_symlink("/proc/self/exe");
  Bundle bundle;
  bundle.files_.emplace_back("troupe", in_bundle() ? running.parent_path() / "troupe" : running);
  for (const Path& library : libraries) {
    const std::string name = library.filename();
    bundle.files_.emplace_back(name.starts_with("ld-") ? loader_name : name, fs::absolute(library));
    for (const char* part : rest_of_glibc) {
      if (const Path file = library.parent_path() / part;
          name == "libc.so.6" && path_exists(file)) {
        bundle.files_.emplace_back(part, fs::absolute(file));
      }
    }
  }
  std::ranges::sort(bundle.files_);
  const auto repeats = std::ranges::unique(bundle.files_, {}, &std::pair<std::string, Path>::first);
  bundle.files_.erase(repeats.begin(), repeats.end());
  std::string digests(starter);
  for (const auto& [name, file] : bundle.files_) {
    digests += name + TRY(sha256_of_file(file));
  }
  bundle.hash_ = to_hex(sha256({digests})).substr(0, 20);
  return bundle;
}

Result<> Bundle::write(const Path& file) const {
  const Workplace workplace = workplace_in(fs::current_path());
  Program tar(workplace);
  const Path scratch = TRY(tar.scratch_folder());
  TRY(make_folders(scratch / "troupe/bin"));
  TRY(make_folders(scratch / "troupe/lib"));
  TRY(replace_file(scratch / "troupe/bin/troupe", {starter}, 0777));
  for (const auto& [name, source] : files_) {
    fs::create_symlink(source, scratch / "troupe/lib" / name);
  }
  const Path staged = fs::absolute(file).string() + '.' + to_hex(random_bytes(4));
  const auto packed =
      tar.run({"tar", "--force-local", "--owner=0", "--group=0", "--use-compress-program=gzip -1",
               "-chf", staged, "-C", scratch, "troupe"},
              1h);
  if (!packed) {
    fs::remove(staged);
    return Failure(packed.error());
  }
  return rename_file(staged, file);
}

Result<Path> Bundle::cached() const {
  const Path folder = cache_folder() / "bundles";
  Path file = folder / (hash_ + ".tar.gz");
  if (!path_exists(file)) {
    TRY(make_folders(folder));
    TRY(write(file));
  }
  expire_siblings(file);
  return file;
}

}  // namespace troupe
