#include "apps/cli/embedded_run.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include <set>
#include "actors/base/text.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/net/sockets.hpp"
#include "actors/process/helper.hpp"
#include "apps/reports/run_report.hpp"

namespace troupe {

std::unique_ptr<Archive> runs_around(Process& process, const Path& folder) {
  std::set<Path> folders{std::filesystem::weakly_canonical(std::filesystem::absolute(folder))};
  for (const std::string& other : matching_files(".", "troupe-runs/*")) {
    folders.insert(std::filesystem::weakly_canonical(other));
  }
  return folder_archive({folders.begin(), folders.end()}, process.registry());
}

Result<EarlierSearch> find_search(Archive& archive, const std::string& name) {
  pb::Run run = TRY(archive.find(name));
  const Trials trials = TRY(archive.load(run));
  return EarlierSearch{std::move(run), trials.searched()};
}

Result<> find_predecessors(Process& process, const Path& folder, pb::RunSpec& spec) {
  for (const std::string& name : spec.experiment().after()) {
    const auto run = runs_around(process, folder)->find(name);
    if (!run || run->spec().experiment().name() == spec.experiment().name()) {
      return bad_input("{}: {}", key_of_predecessor(spec),
                       run ? "a run cannot wait for one of its own name" : run.error().message);
    }
    note_predecessor(spec, *run);
  }
  return {};
}

Result<bool> predecessors_done(Process& process, const Path& folder, const pb::RunSpec& spec) {
  for (const std::string& id : spec.after()) {
    const pb::Run run = TRY(runs_around(process, folder)->find(id));
    if (is_active(run)) {
      return false;
    }
    if (run.status() != pb::Run::SUCCEEDED) {
      return fail("it was to run after {}, which did not succeed", id);
    }
  }
  return true;
}

std::uint32_t last_version_nearby(const Path& folder, const pb::RunSpec& spec) {
  const Path above = (std::filesystem::absolute(folder) / "..").lexically_normal().parent_path();
  if (above.filename() != "troupe-runs") {
    return 0;
  }
  const std::string start = spec.experiment().name() + '@';
  double last = 0;
  for (const Path summary : matching_files(above, "*/*@*/summary")) {
    // The store itself knows its own, and refuses a folder that it does not know.
    std::error_code missing;
    if (const std::string id = summary.parent_path().filename();
        id.starts_with(start) &&
        !std::filesystem::equivalent(above / *summary.begin(), folder, missing)) {
      last = std::max(last, parse_number(id.substr(start.size())).value_or(0));
    }
  }
  return static_cast<std::uint32_t>(std::min(last, 1e9));
}

Result<int> detach_embedded(Process& process, const RunOptions& options, const Path& folder) {
  TRY(make_folders(folder));
  const Path log = folder / "troupe.log";
  const Fd output = TRY(open_private_log(log));
  std::vector<std::string> words = options.words;
  if (options.fresh) {
    words.emplace_back("--fresh");
  }
  words.insert(words.end(), {"--detached", "--", options.file});
  pb::Detach request;
  request.mutable_overrides()->mutable_typed()->Add(options.overrides.begin(),
                                                    options.overrides.end());
  request.mutable_overrides()->mutable_from_file()->Add(options.private_overrides.begin(),
                                                        options.private_overrides.end());
  if (options.text) {
    request.set_text(*options.text);
  }
  auto [ours, theirs] = TRY(socket_pair());
  TRY(start_copy(std::move(words), output.get(), theirs.get()));
  theirs.close();

  // Only this answer tells its run from one that another command has just started in the folder.
  pb::Detached answer;
  if (!send_message(ours.get(), request) || !receive_message(ours.get(), answer)) {
    return fail("the background process ended before it stored the run; see {}", log.string());
  }
  if (!answer.has_admission()) {
    return fail(answer.bad_input() ? Fault::bad_input : Fault::failed, "{}", answer.error());
  }
  for (const std::string& text : answer.announcements()) {
    process.console().say(text);
  }
  for (const std::string& warning : answer.admission().warnings()) {
    process.console().say("warning: " + warning);
  }
  const pb::Run& run = answer.admission().run();
  Trials trials;
  TRY(trials.update(run, folder_archive({folder}, process.registry())->trials_of(run)));
  print_run(
      process.console(), run, trials,
      fmt::format("{} goes on in the background, and writes to {}.\n", run.id(), log.string()));
  return 0;
}

Result<Fd> open_private_log(const Path& file) {
  make_private(file);
  return open_file(file, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

Result<DetachedStart> DetachedStart::take(RunOptions& options) {
  DetachedStart start;
  start.socket_ = TRY(take_parent_socket());
  pb::Detach request;
  if (!receive_message(start.socket_.get(), request)) {
    return fail("the command that started this one has gone");
  }
  const pb::Overrides& overrides = request.overrides();
  options.overrides.assign(overrides.typed().begin(), overrides.typed().end());
  options.private_overrides.assign(overrides.from_file().begin(), overrides.from_file().end());
  if (request.has_text()) {
    options.text = request.text();
  }
  return start;
}

void DetachedStart::confirm(const pb::Admission& admission,
                            const std::vector<std::string>& announcements) {
  pb::Detached message;
  *message.mutable_admission() = admission;
  message.mutable_announcements()->Add(announcements.begin(), announcements.end());
  answer(message);
}

void DetachedStart::refuse(const Error& error) {
  pb::Detached message;
  message.set_error(error.text());
  message.set_bad_input(error.fault == Fault::bad_input);
  answer(message);
}

void DetachedStart::answer(const pb::Detached& message) {
  if (socket_) {
    send_message(socket_.get(), message);
    socket_.close();
  }
}

}  // namespace troupe
