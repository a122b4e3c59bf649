#include "actors/process/python/interpreter.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "actors/base/embed.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/losses.hpp"

TROUPE_EMBED(troupe_python_host, "troupe_host.py");

namespace troupe {
namespace {

// The script arrives on descriptor 4, which keeps it out of process listings.
constexpr const char* bootstrap =
    "import os; exec(compile(os.pread(4, 1 << 20, 0), '<troupe>', 'exec'))";
constexpr Duration exit_grace = 1s;

std::string variable(const Environment& environment, std::string_view name) {
  for (const std::string& entry : environment) {
    if (entry.starts_with(fmt::format("{}=", name))) {
      return entry.substr(name.size() + 1);
    }
  }
  return "";
}

/// Every python3 on PATH. In an activated environment only the first, as the user has chosen it.
std::vector<std::string> installed_pythons(const Environment& environment) {
  const bool activated = !variable(environment, "VIRTUAL_ENV").empty() ||
                         !variable(environment, "CONDA_PREFIX").empty();
  std::vector<std::string> found;
  const std::string path = variable(environment, "PATH") + ':';
  for (std::size_t start = 0, end = 0; start < path.size() && !activated; start = end + 1) {
    end = path.find(':', start);
    const std::string file = path.substr(start, end - start) + "/python3";
    if (file.starts_with('/') && ::access(file.c_str(), X_OK) == 0) {
      found.push_back(file);
    }
  }
  return found.empty() ? std::vector<std::string>{"python3"} : found;
}

}  // namespace

Result<> Interpreter::start(const Role& role, Instant deadline) {
  const Result<nlohmann::json> loaded = launch_any(role, deadline).and_then([&] {
    return exchange({{"source", role.source}, {"settings", role.settings}},
                    [deadline] { return deadline; });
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
    Result<> launched = launch(python, role.memory, deadline);
    if (launched || timed_out_ || workplace_.cancellation.requested()) {
      return launched;
    }
    first_attempt = first_attempt.value_or(launched);
  }
  return first_attempt.value_or(Result<>());
}

Result<> Interpreter::launch(const std::string& command, int memory, Instant deadline) {
  close();
  const Fd script(::memfd_create("troupe_host.py", MFD_CLOEXEC));
  if (!script || !write_all(script.get(), {troupe_python_host, troupe_python_host_end})) {
    return system_failure("cannot create shared memory");
  }
  auto [ours, theirs] = TRY(socket_pair());
  socket_ = std::move(ours);
  std::vector<std::string> argv{command, "-u", "-c", bootstrap};
  std::vector<int> descriptors{theirs.get(), script.get()};
  if (memory >= 0) {
    argv.emplace_back("numpy");
    descriptors.push_back(memory);
  }
  TRY(program_.start(argv, descriptors));
  theirs.close();
  TRY(next_reply([deadline] { return deadline; }));
  workplace_.note_interpreter(program_.file());
  return {};
}

bool Interpreter::alive() { return program_.wait(Clock::now()) != Program::Event::exited; }

Result<nlohmann::json> Interpreter::call(std::string_view method, const nlohmann::json& arguments,
                                         const Deadline& deadline) {
  return TRY(exchange({{"method", method}, {"arguments", arguments}}, deadline)).at("value");
}

Result<nlohmann::json> Interpreter::exchange(const nlohmann::json& request,
                                             const Deadline& deadline) {
  // If this fails, the wait for the reply finds out why.
  write_all(socket_.get(), request.dump() + '\n');
  return next_reply(deadline);
}

Result<nlohmann::json> Interpreter::next_reply(const Deadline& deadline) {
  timed_out_ = false;
  std::string line;
  while (!line.ends_with('\n')) {
    const Program::Event event = program_.wait(deadline(), socket_.get());
    if (event == Program::Event::timed_out && Clock::now() < deadline()) {
      continue;
    }
    if (event == Program::Event::timed_out || event == Program::Event::cancelled) {
      timed_out_ = event == Program::Event::timed_out;
      return stop_overdue(program_, workplace_, event);
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count <= 0) {
      close();
      return ended_badly(Fault::lost, "Python", program_);
    }
    line.append(buffer.data(), static_cast<std::size_t>(count));
  }
  auto reply = nlohmann::json::parse(line, nullptr, false);
  if (!reply.is_object()) {
    close();
    return fail(Fault::lost, "Python wrote {} to Troupe's descriptor 3", quote(line));
  }
  if (reply.contains("error")) {
    return Failure(
        Error{Fault::failed, reply.value("error", ""), indent(reply.value("detail", ""))});
  }
  return reply;
}

void Interpreter::close() {
  socket_.close();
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
