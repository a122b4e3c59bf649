#include "actors/scheduler/autoscaler/remote_shells.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/process/losses.hpp"

namespace troupe {
namespace {

constexpr Duration leaving_time = 10s;
constexpr Duration time_after_signal = 1s;

}  // namespace

Result<> RemoteShells::prepare_machines(const MachineOrder& order) {
  order_ = order;
  return {};
}

Result<> RemoteShells::start_shell(const std::string& name, const std::string& host,
                                   const std::vector<std::string>& argv, const Path& file) {
  auto shell = std::make_unique<Shell>();
  shell->host = host;
  shell->workplace.folder = path_exists(order_.folder) ? order_.folder : "/";
  shell->workplace.environment = current_environment();
  Fd theirs;
  if (std::array<int, 2> ends{}; !file.empty()) {
    theirs = TRY(open_file(file, O_RDONLY));
  } else if (::pipe2(ends.data(), O_CLOEXEC) == 0) {
    theirs = Fd(ends[0]);
    shell->input = Fd(ends[1]);
    write_all(ends[1], std::string(trim(TRY(read_file(order_.key_file, 4096)))) + '\0');
  } else {
    return system_failure("cannot create a pipe");
  }
  shell->program.read_from(theirs.get());
  TRY(shell->program.start(argv));
  held_[name] = std::move(shell);
  return {};
}

Result<std::vector<MachineStatus>> RemoteShells::list_machines() {
  std::erase_if(leaving_, [](const auto& entry) {
    return entry.second->program.wait(Clock::now()) == Program::Event::exited ||
           Clock::now() > entry.first;
  });
  std::vector<MachineStatus> machines;
  machines.reserve(held_.size());
  for (const auto& [name, shell] : held_) {
    machines.push_back({name, shell->host});
  }
  for (MachineStatus& machine : machines) {
    Program& program = held_.at(machine.name)->program;
    if (program.wait(Clock::now()) == Program::Event::exited) {
      machine.state = MachineStatus::State::ended;
      machine.trouble = fmt::format("{} {}\n{}", Path(program.file()).filename().string(),
                                    program.status().describe(), program.crash_report());
      on_end(machine, held_.extract(machine.name).mapped()->program.status());
    } else if (program.stdout_tail().find('\0') != std::string::npos) {
      machine.state = MachineStatus::State::running;
    } else if (const std::string words = program.crash_report();
               words.find("srun:") != std::string::npos) {
      machine.delay = trim(last_line(words));
    }
  }
  return machines;
}

bool RemoteShells::is_running(const std::string& name) {
  return held_.contains(name) &&
         held_.at(name)->program.wait(Clock::now()) != Program::Event::exited;
}

Result<> RemoteShells::release_machine(const std::string& name) {
  if (auto entry = held_.extract(name); !entry.empty()) {
    Shell& shell = *entry.mapped();
    const Duration patience = shell.input ? leaving_time : time_after_signal;
    shell.input ? void(shell.input.close()) : shell.program.terminate(SIGTERM);
    leaving_.emplace(Clock::now() + patience, std::move(entry.mapped()));
  }
  return {};
}

Result<> RemoteShells::release_all_machines() {
  while (!held_.empty()) {
    TRY(release_machine(std::string(held_.begin()->first)));
  }
  for (const auto& [deadline, shell] : std::exchange(leaving_, {})) {
    // On SIGTERM srun cancels its step, which it could not do if it were killed.
    if (shell->program.wait(deadline) != Program::Event::exited) {
      shell->program.terminate(SIGTERM);
      shell->program.stop(time_after_signal);
    }
  }
  return {};
}

std::string RemoteShells::machine_output(const std::string& name) {
  return held_.contains(name) ? held_.at(name)->program.crash_report() : "";
}

}  // namespace troupe
