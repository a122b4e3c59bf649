#include "apps/node/embedded_run.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <thread>

#include "actors/base/machine.hpp"
#include "actors/base/run_record.hpp"
#include "actors/base/text.hpp"
#include "actors/runtime/process/helper.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {

Result<> find_predecessors(Process& process, pb::RunSpec& spec) {
  for (const std::string& name : spec.experiment().after()) {
    const auto run = nearby_runs(process)->find(name);
    if (!run || run->spec().experiment().name() == spec.experiment().name()) {
      return bad_input("after: {}",
                       run ? "a run cannot wait for one of its own name" : run.error().message);
    }
    spec.add_after(run->id());
  }
  return {};
}

Result<bool> predecessors_done(Process& process, const pb::RunSpec& spec) {
  for (const std::string& id : spec.after()) {
    const pb::Run run = TRY(nearby_runs(process)->find(id));
    if (is_active(run)) {
      return false;
    }
    if (run.status() != pb::Run::SUCCEEDED) {
      return fail("it was to run after {}, which did not succeed", id);
    }
  }
  return true;
}

Result<int> detach_embedded(Process& process, const RunOptions& options, const pb::RunSpec& spec,
                            const Path& folder) {
  TRY(make_folders(folder));
  const Path log = folder / "troupe.log";
  const Fd output = TRY(open_file(log, O_WRONLY | O_CREAT | O_APPEND));
  const auto start = static_cast<std::uint64_t>(::lseek(output.get(), 0, SEEK_END));
  std::vector<std::string> words = options.words;
  std::erase_if(words,
                [](const std::string& word) { return word == "--detach" || word == "--json"; });
  const double began = wall_time();
  const pid_t child = TRY(start_copy(std::move(words), output.get()));
  for (;; std::this_thread::sleep_for(5ms)) {
    int status = 0;
    const bool ended = ::waitpid(child, &status, WNOHANG) == child;
    if (const auto run =
            folder_archive({folder}, process.registry())->find(spec.experiment().name());
        run && run->submitted() >= began) {
      for (const std::string& line : split(read_range(log, start, 1 << 16).value_or(""), '\n')) {
        if (line.starts_with("Dashboard: ") || line.starts_with("Listening on ")) {
          process.console().say(line);
        }
      }
      process.console().print_result(
          run_as_json(*run), fmt::format("{} goes on in the background, and writes to {}.\n",
                                         run->id(), log.string()));
      return 0;
    }
    if (ended) {
      const std::string said = read_range(log, start, 1 << 16).value_or("");
      const std::size_t error = said.rfind("error: ");
      return fail(WEXITSTATUS(status) == 2 ? Fault::bad_input : Fault::failed, "{}",
                  trim(error == std::string::npos ? said : said.substr(error + 7)));
    }
  }
}

}  // namespace troupe
