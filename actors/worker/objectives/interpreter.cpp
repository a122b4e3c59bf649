#include "actors/worker/objectives/interpreter.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "actors/base/embed.hpp"
#include "actors/runtime/links/sockets.hpp"
#include "actors/worker/objectives/losses.hpp"

TROUPE_EMBED(troupe_python_worker, "python_worker.py");

namespace troupe {
namespace {

// The script arrives on descriptor 5, which keeps it out of process listings.
constexpr const char* bootstrap =
    "import os; exec(compile(os.pread(5, 1 << 20, 0), '<troupe>', 'exec'))";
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

Result<> Interpreter::start(const std::string& command, int memory, Instant deadline) {
  std::optional<Result<>> first_attempt;
  for (const std::string& python :
       command.empty() ? installed_pythons(workplace_.environment) : std::vector{command}) {
    Result<> launched = launch(python, memory, deadline);
    if (launched || timed_out_ || workplace_.cancellation.requested()) {
      return launched;
    }
    first_attempt = first_attempt.value_or(launched);
  }
  return first_attempt.value_or(Result<>());
}

Result<> Interpreter::launch(const std::string& command, int memory, Instant deadline) {
  close();
  const Fd script(::memfd_create("python_worker.py", MFD_CLOEXEC));
  if (!script || !write_all(script.get(), {troupe_python_worker, troupe_python_worker_end})) {
    return system_failure("cannot create shared memory");
  }
  auto [ours, theirs] = TRY(socket_pair());
  socket_ = std::move(ours);
  TRY(program_.start({command, "-u", "-c", bootstrap},
                     std::array{theirs.get(), memory, script.get()}));
  theirs.close();
  TRY(next_reply([deadline] { return deadline; }));
  return {};
}

bool Interpreter::alive() { return program_.wait(Clock::now()) != Program::Event::exited; }

Result<nlohmann::json> Interpreter::call(const nlohmann::json& request, const Deadline& deadline) {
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

}  // namespace troupe
