#include "actors/process/plugins.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/crash_handler.hpp"
#include "actors/process/exit_status.hpp"
#include "actors/process/helper.hpp"
#include "troupe/version.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_plugin_size = std::size_t{256} << 20;
constexpr Duration load_limit = 1min;

Result<> probe(const Helper& helper, const pb::Plugin& plugin) {
  pb::Notice complaint;
  const int socket = helper.socket.get();
  if (send_message(socket, plugin) && !wait_for(socket, POLLIN, Clock::now() + load_limit)) {
    return fail("the plugin {} did not load within a minute", plugin.name());
  }
  if (!receive_message(socket, complaint)) {
    return fail(Fault::lost, "loading the plugin {}", plugin.name());
  }
  return complaint.text().empty() ? Result<>() : fail("{}", complaint.text());
}

}  // namespace

Result<pb::Plugin> read_plugin(const Path& folder, const std::string& name) {
  pb::Plugin plugin;
  plugin.set_name(name);
  plugin.set_origin(std::filesystem::absolute(folder / name));
  plugin.set_library(TRY(read_file(folder / name, max_plugin_size)));
  const std::string_view bytes = plugin.library();
  constexpr std::string_view marker = "troupe-sdk-version=";
  const std::size_t at = bytes.find(marker);
  if (!bytes.starts_with("\177ELF") || at == std::string_view::npos) {
    return fail("{} is not a Troupe plugin: a shared library with a TROUPE_PLUGIN function", name);
  }
  const std::string_view rest = bytes.substr(at + marker.size(), 32);
  if (const std::string_view version = rest.substr(0, rest.find(';'));
      version != TROUPE_SDK_VERSION) {
    return fail("{} was built for version {} of the SDK, but this is {}; rebuild it", name,
                quote(version), TROUPE_SDK_VERSION);
  }
  return plugin;
}

Result<> probe_plugins(std::span<const pb::Plugin> plugins) {
  if (plugins.empty()) {
    return {};
  }
  const Helper helper = TRY(start_helper(plugin_probe_role));
  Result<> outcome;
  for (std::size_t i = 0; i < plugins.size() && outcome; ++i) {
    outcome = probe(helper, plugins[i]);
  }
  // If the helper has already died, this leaves its exit status as it is.
  ::kill(helper.pid, SIGKILL);
  int status = 0;
  ::waitpid(helper.pid, &status, 0);
  if (!outcome && outcome.error().fault == Fault::lost) {
    return fail("a process that tried {} {}{}", outcome.error().message,
                ExitStatus::from_wait(status).describe(),
                plugins.size() > 1
                    ? "; if two plugins hold a .proto file of the same name, rename one"
                    : "");
  }
  return outcome;
}

Result<int> run_plugin_probe(Registry& registry) {
  const Fd parent = TRY(take_parent_socket());
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (pb::Plugin plugin; receive_message(parent.get(), plugin);) {
    const Result<> loaded = load_plugin(plugin, registry);
    pb::Notice complaint;
    complaint.set_text(loaded ? "" : loaded.error().message);
    send_message(parent.get(), complaint);
  }
  return 0;
}

Result<> load_plugin(const pb::Plugin& plugin, Registry& registry) {
  Fd memory = TRY(memory_file(Path(plugin.name()).filename(), plugin.library()));
  // It stays open: the loader knows a library by its path, which the next one must not reuse.
  // The path has this process's id, since a debugger would take /proc/self for its own.
  const std::string path = fmt::format(
      "/proc/{}/fd/{}", std::filesystem::read_symlink("/proc/self").string(), memory.release());
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "troupe_plugin_register") : nullptr;
  const Result<> registered = without_throwing([&]() -> Result<> {
    if (entry == nullptr) {
      const char* reason = ::dlerror();
      return fail("{}", replace_all(reason != nullptr ? reason : "", path + ": ", ""));
    }
    name_in_core_files(library, plugin.origin());
    reinterpret_cast<void (*)(Registry&)>(entry)(registry);
    return {};
  });
  return registered
             ? registered
             : fail("cannot load the plugin {}: {}", plugin.name(), registered.error().message);
}

}  // namespace troupe
