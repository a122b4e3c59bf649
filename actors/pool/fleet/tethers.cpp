#include "actors/pool/fleet/tethers.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "actors/base/machine.hpp"
#include "actors/runtime/process/losses.hpp"

namespace troupe {
namespace {

constexpr Duration leaving_time = 10s;

}  // namespace

Result<> Tethers::start(const std::string& name, const std::string& place,
                        const std::vector<std::string>& argv, const Path& file) {
  auto tether = std::make_unique<Tether>();
  tether->place = place;
  tether->workplace.folder = path_exists(order_.folder) ? order_.folder : "/";
  tether->workplace.environment = current_environment();
  Fd theirs;
  if (std::array<int, 2> ends{}; !file.empty()) {
    theirs = TRY(open_file(file, O_RDONLY));
  } else if (::pipe2(ends.data(), O_CLOEXEC) == 0) {
    theirs = Fd(ends[0]);
    tether->input = Fd(ends[1]);
    write_all(ends[1], std::string(trim(TRY(read_file(order_.listening.key_file(), 4096)))) + '\0');
  } else {
    return system_failure("cannot create a pipe");
  }
  tether->program.read_from(theirs.get());
  TRY(tether->program.start(argv));
  held_[name] = std::move(tether);
  return {};
}

std::vector<std::pair<Machine, ExitStatus>> Tethers::look() {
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
                                    program.status().describe(), program.last_words());
    } else if (program.last_words().find("cannot reach") != std::string::npos) {
      machine.state = Machine::State::running;
    } else if (const std::string words = program.last_words();
               words.find("srun:") != std::string::npos) {
      machine.delay = trim(last_line(words));
    }
    machines.emplace_back(machine, program.status());
    return machine.state == Machine::State::ended;
  });
  return machines;
}

void Tethers::release(const std::string& name) {
  if (auto entry = held_.extract(name); !entry.empty()) {
    const Duration patience = entry.mapped()->input ? leaving_time : 0s;
    entry.mapped()->input.close();
    leaving_.emplace(Clock::now() + patience, std::move(entry.mapped()));
  }
}

void Tethers::release_all() {
  while (!held_.empty()) {
    release(std::string(held_.begin()->first));
  }
  for (const auto& [deadline, tether] : std::exchange(leaving_, {})) {
    // srun then cancels its step, which it could not if it were killed.
    if (tether->program.wait(deadline) != Program::Event::exited) {
      tether->program.terminate(SIGTERM);
      tether->program.stop(1s);
    }
  }
}

std::string Tethers::last_words(const std::string& name) const {
  return held_.contains(name) ? held_.at(name)->program.last_words() : "";
}

}  // namespace troupe
