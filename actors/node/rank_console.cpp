#include "actors/node/rank_console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "actors/base/output.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_held_line = std::size_t{64} << 10;

}  // namespace

Result<RankConsole> RankConsole::open(const OwnLaunch& launch,
                                      const pb::StartAssignment& assignment,
                                      const pb::ProcessPlan& process, const Cancellation& stop) {
  const std::uint32_t local = process.local_rank();
  const Path trial = assignment.has_trial() ? "trial_" + JobId::of(assignment.id()).name() : "";
  const Path attempt = launch.logs / trial / fmt::format("attempt_{}", assignment.restarts());
  RankConsole console;
  console.stop_ = &stop;
  if (assignment.job().has_time_limit()) {
    console.time_limit_ = Clock::now() + from_seconds(assignment.job().time_limit());
  }
  if (!launch.logs.empty()) {
    console.folder_ = attempt / std::to_string(local);
    TRY(make_folders(console.folder_));
  }
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    Stream& stream = console.streams_.at(number - 1);
    const std::string name = number == STDOUT_FILENO ? "stdout.log" : "stderr.log";
    const bool teed = launch.tee.has(local, number);
    const bool redirected = launch.redirects.has(local, number);
    stream.shown =
        (teed || !redirected) && (launch.shown_ranks.empty() || launch.shown_ranks.contains(local));
    constexpr int append = O_WRONLY | O_CREAT | O_APPEND;
    if ((teed || redirected) && !launch.logs.empty()) {
      stream.file = TRY(open_file(console.folder_ / name, append));
    }
    if (!teed) {
      continue;
    }
    stream.teed = true;
    stream.prefix = replace_all(launch.prefix, "${role_name}", assignment.launch().role());
    stream.prefix = replace_all(stream.prefix, "${local_rank}", std::to_string(local));
    stream.prefix = replace_all(stream.prefix, "${rank}", std::to_string(process.rank()));
    stream.filters = launch.filters.at(number - 1);
    if (!stream.filters.empty() && !launch.logs.empty()) {
      stream.filtered = TRY(open_file(attempt / ("filtered_" + name), append));
    }
  }
  return console;
}

std::optional<winsize> RankConsole::terminal(int stream) const {
  const Stream& state = streams_.at(stream - 1);
  winsize size = {};
  return state.shown && !state.teed && ::ioctl(stream, TIOCGWINSZ, &size) == 0 ? std::optional(size)
                                                                               : std::nullopt;
}

void RankConsole::print(int stream, std::string_view text) {
  Stream& state = streams_.at(stream - 1);
  if (state.file) {
    write_all(state.file.get(), text);
  }
  if (!state.shown) {
    return;
  }
  std::string& held = state.unfinished += text;
  const std::size_t ready = held.size() > longest_held_line ? held.size() : held.rfind('\n') + 1;
  show(stream, std::string_view(held).substr(0, ready));
  held.erase(0, ready);
}

bool RankConsole::holds_back() const {
  return !streams_[0].unfinished.empty() || !streams_[1].unfinished.empty();
}

void RankConsole::flush() {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    show(stream, std::exchange(streams_.at(stream - 1).unfinished, {}));
  }
}

void RankConsole::show(int stream, std::string_view text) {
  Stream& state = streams_.at(stream - 1);
  std::string shown;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    const std::size_t start = shown.size();
    shown += std::exchange(state.at_line_start, line.ends_with('\n')) ? state.prefix : "";
    shown += line;
    if (std::ranges::any_of(state.filters,
                            [&](const std::string& filter) { return contains(line, filter); })) {
      write_all(state.filtered.get(), std::string_view(shown).substr(start));
    }
  }
  for (Output& output = Output::of(stream); !output.offer(shown);
       std::this_thread::sleep_for(10ms)) {
    if (stop_->requested() || Clock::now() >= time_limit_) {
      output.say(shown);
      return;
    }
  }
}

}  // namespace troupe
