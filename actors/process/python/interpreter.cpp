#include "actors/process/python/interpreter.hpp"

#include <unistd.h>

#include <array>
#include <optional>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/losses.hpp"
#include "actors/process/python/package.hpp"

namespace troupe {
namespace {

// The script arrives on descriptor 4, which keeps it out of process listings.
constexpr const char* bootstrap =
    "import os; exec(compile(os.pread(4, 1 << 20, 0), '<troupe>', 'exec'))";
constexpr Duration exit_grace = 1s;

/// Every python3 on PATH. In an activated environment only the first, as the user has chosen it.
std::vector<std::string> installed_pythons(const Environment& environment) {
  const auto variable = [&](const char* name) {
    return variable_in(environment, name).value_or("");
  };
  const bool activated = !variable("VIRTUAL_ENV").empty() || !variable("CONDA_PREFIX").empty();
  std::vector<std::string> found;
  for (const std::string& folder : split(activated ? "" : variable("PATH"), ':')) {
    if (const std::string file = folder + "/python3";
        folder.starts_with('/') && ::access(file.c_str(), X_OK) == 0) {
      found.push_back(file);
    }
  }
  return found.empty() ? std::vector<std::string>{"python3"} : found;
}

}  // namespace

Result<> Interpreter::start(const Role& role, Instant deadline) {
  const Result<nlohmann::json> loaded = launch_any(role, deadline).and_then([&] {
    channel_.send({{"module", role.module}, {"settings", role.settings}}, role.descriptors);
    return next_reply([deadline] { return deadline; });
  });
  if (!loaded) {
    close();
    return Failure(loaded.error());
  }
  return {};
}

Result<> Interpreter::launch_any(const Role& role, Instant deadline) {
  std::optional<Result<>> first_attempt;
  for (const std::string& python : role.command.empty() ? installed_pythons(workplace_.environment)
                                                        : std::vector{role.command}) {
    Result<> launched = launch(python, role.needs_numpy, deadline);
    if (launched || timed_out_ || workplace_.cancellation.requested()) {
      return launched;
    }
    first_attempt = first_attempt.value_or(launched);
  }
  return first_attempt.value_or(Result<>());
}

Result<> Interpreter::launch(const std::string& command, bool needs_numpy, Instant deadline) {
  close();
  // JSON's objects of strings are Python's dictionaries too.
  static const std::string source = fmt::format("{}boot({})", python_files().at("_boot.py"),
                                                nlohmann::json(python_files()).dump());
  const Fd script = TRY(memory_file("troupe-python", source));
  auto [ours, theirs] = TRY(socket_pair());
  channel_ = PythonChannel(std::move(ours));
  std::vector<std::string> argv{command, "-u", "-c", bootstrap};
  if (needs_numpy) {
    argv.emplace_back("numpy");
  }
  TRY(program_.start(argv, std::array{theirs.get(), script.get()}));
  theirs.close();
  TRY(next_reply([deadline] { return deadline; }));
  workplace_.note_interpreter(program_.file());
  return {};
}

bool Interpreter::alive() { return program_.wait(Clock::now()) != Program::Event::exited; }

Result<nlohmann::json> Interpreter::call(std::string_view method, const nlohmann::json& arguments,
                                         const Deadline& deadline) {
  channel_.send({{"method", method}, {"arguments", arguments}});
  return TRY(next_reply(deadline)).at("value");
}

Result<nlohmann::json> Interpreter::next_reply(const Deadline& deadline) {
  timed_out_ = false;
  Result<std::vector<nlohmann::json>> replies;
  while (replies && replies->empty()) {
    const Program::Event event = program_.wait(deadline(), channel_.fd());
    if (event == Program::Event::timed_out && Clock::now() < deadline()) {
      continue;
    }
    if (event == Program::Event::timed_out || event == Program::Event::cancelled) {
      timed_out_ = event == Program::Event::timed_out;
      return stop_overdue(program_, workplace_, event);
    }
    replies = channel_.receive();
    if (replies && replies->empty() && (!channel_.is_open() || event == Program::Event::exited)) {
      close();
      return ended_badly(Fault::lost, "Python", program_);
    }
  }
  if (!replies) {
    close();
    return Failure(replies.error());
  }
  nlohmann::json reply = std::move(replies->front());
  if (reply.contains("error")) {
    return Failure(
        Error{Fault::failed, reply.value("error", ""), indent(reply.value("detail", ""))});
  }
  return reply;
}

void Interpreter::close() {
  channel_ = {};
  program_.stop(exit_grace);
}

Result<> check_python_reference(const std::string& key, const std::string& reference) {
  const std::size_t colon = reference.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == reference.size()) {
    return bad_setting(key, "expected file.py:name or package.module:name, found {}",
                       quote(reference));
  }
  return {};
}

std::vector<Source> python_sources(const Path& folder, const PythonReferences& references) {
  std::vector<Source> files;
  for (const auto& [key, reference] : references) {
    const std::string where = reference.substr(0, reference.rfind(':'));
    if (where.ends_with(".py")) {
      files.push_back({key, where});
      continue;
    }
    for (const char* suffix : {".py", "/__init__.py"}) {
      if (const std::string file = replace_all(where, ".", "/") + suffix;
          path_exists(folder / file)) {
        files.push_back({key, file});
      }
    }
  }
  return files;
}

}  // namespace troupe
