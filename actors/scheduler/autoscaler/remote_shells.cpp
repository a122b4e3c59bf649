#include "actors/scheduler/autoscaler/remote_shells.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/process/losses.hpp"

namespace troupe {
namespace {

constexpr Duration leaving_time = 10s;

}  // namespace

Result<> RemoteShells::start(const std::string& name, const std::string& place,
                             const std::vector<std::string>& argv, const Path& file) {
  auto remote_shell = std::make_unique<RemoteShell>();
  remote_shell->place = place;
  remote_shell->workplace.folder = path_exists(order_.folder) ? order_.folder : "/";
  remote_shell->workplace.environment = current_environment();
  Fd theirs;
  if (std::array<int, 2> ends{}; !file.empty()) {
    theirs = TRY(open_file(file, O_RDONLY));
  } else if (::pipe2(ends.data(), O_CLOEXEC) == 0) {
    theirs = Fd(ends[0]);
    remote_shell->input = Fd(ends[1]);
    write_all(ends[1], std::string(trim(TRY(read_file(order_.listening.key_file(), 4096)))) + '\0');
  } else {
    return system_failure("cannot create a pipe");
  }
  remote_shell->program.read_from(theirs.get());
  TRY(remote_shell->program.start(argv));
  held_[name] = std::move(remote_shell);
  return {};
}

std::vector<std::pair<Machine, ExitStatus>> RemoteShells::look() {
  std::erase_if(leaving_, [](const auto& entry) {
    return entry.second->program.wait(Clock::now()) == Program::Event::exited ||
           Clock::now() > entry.first;
  });
  std::vector<std::pair<Machine, ExitStatus>> machines;
  std::erase_if(held_, [&](const auto& entry) {
    Program& program = entry.second->program;
    Machine machine{entry.first, entry.second->place};
    if (program.wait(Clock::now()) == Program::Event::exited) {
      machine.state = Machine::State::ended;
      machine.trouble = fmt::format("{} {}\n{}", Path(program.file()).filename().string(),
                                    program.status().describe(), program.crash_report());
    } else if (program.crash_report().find("cannot reach") != std::string::npos) {
      machine.state = Machine::State::running;
    } else if (const std::string words = program.crash_report();
               words.find("srun:") != std::string::npos) {
      machine.delay = trim(last_line(words));
    }
    machines.emplace_back(machine, program.status());
    return machine.state == Machine::State::ended;
  });
  return machines;
}

void RemoteShells::release(const std::string& name) {
  if (auto entry = held_.extract(name); !entry.empty()) {
    const Duration patience = entry.mapped()->input ? leaving_time : 0s;
    entry.mapped()->input.close();
    leaving_.emplace(Clock::now() + patience, std::move(entry.mapped()));
  }
}

void RemoteShells::release_all() {
  while (!held_.empty()) {
    release(std::string(held_.begin()->first));
  }
  for (const auto& [deadline, remote_shell] : std::exchange(leaving_, {})) {
    // srun then cancels its step, which it could not if it were killed.
    if (remote_shell->program.wait(deadline) != Program::Event::exited) {
      remote_shell->program.terminate(SIGTERM);
      remote_shell->program.stop(1s);
    }
  }
}

std::string RemoteShells::crash_report(const std::string& name) const {
  return held_.contains(name) ? held_.at(name)->program.crash_report() : "";
}

}  // namespace troupe
