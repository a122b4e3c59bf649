#include "actors/tasks/forker.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/python/package.hpp"
#include "actors/tasks/shortages.hpp"

namespace troupe {
namespace {

/// Any Python can read this, so that one of another version can say so.
constexpr const char* bootstrap = R"(import sys
have = "%d.%d" % sys.version_info[:2]
if have != sys.argv[2]:
    sys.exit("%s is Python %s, and the script's is %s; functions travel only between equal versions"
             % (sys.executable, have, sys.argv[2]))
sys.path[:] = [sys.argv[1]] + [entry for entry in sys.path if entry]
from troupe._forker import main
main())";

/// The script's own where this node has it, unless the node's `setup` has chosen one.
std::string choose_python(const std::string& executable, const std::string& version) {
  if (const auto chosen = environment_variable("TROUPE_PYTHON")) {
    return *chosen;
  }
  std::vector<std::string> candidates{executable};
  for (const std::string& folder : split(environment_variable("PATH").value_or(""), ':')) {
    candidates.push_back(fmt::format("{}/python{}", folder, version));
  }
  const auto found = std::ranges::find_if(
      candidates, [](const std::string& file) { return ::access(file.c_str(), X_OK) == 0; });
  return found == candidates.end() ? "python3" : *found;
}

}  // namespace

Result<> Forker::start(const nlohmann::json& python, const Path& folder) {
  scratch_ = TRY(program_.scratch_folder());
  workplace_.folder = path_exists(folder) ? folder : scratch_;
  workplace_.environment = current_environment();
  const Path package = cached_python_package().value_or(scratch_ / "package");
  TRY(package.parent_path() == scratch_ ? unpack_python_package(package) : Result<>());
  auto [ours, theirs] = TRY(socket_pair());
  channel_ = PythonChannel(std::move(ours));
  const std::string version = python.at("version");
  Result<> started = program_.start(
      {choose_python(python.at("executable"), version), "-u", "-c", bootstrap, package, version},
      std::array{theirs.get()});
  if (!started && program_.command_failed()) {
    started.error().fault = Fault::bad_input;
  }
  return started;
}

Result<> Forker::fork(nlohmann::json request, std::span<const int> streams) {
  request["scratch"] = scratch_;
  // If it has ended, the channel's closing will say why.
  const bool sent =
      send_frame(channel_.fd(),
                 request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace), streams);
  return sent || errno == EPIPE ? Result<>() : system_failure("cannot hand it its descriptors");
}

bool Forker::was_starved() const {
  return program_.status().signal == SIGKILL || names_shortage(last_line(program_.crash_report()));
}

std::string Forker::explain_end() {
  program_.stop(1s);
  const std::string words = program_.crash_report();
  return has_worked
             ? "was lost, as the interpreter that it was forked from " +
                   program_.status().describe()
             : "could not start: " + (words.empty() ? "Python " + program_.status().describe()
                                                    : std::string(last_line(words)));
}

}  // namespace troupe
