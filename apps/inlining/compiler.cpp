#include "apps/inlining/compiler.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "actors/base/text.hpp"

namespace troupe::inlining {
namespace {

/// Before LLVM 21, clang writes the default decision over this feature, and not in its own slot.
constexpr std::string_view overwritten_feature = "callee_basic_block_count";
constexpr Duration probe_limit = 1min;
constexpr Duration least_probe_limit = 10s;

/// At -Oz, the stock inliner takes one of these two callees and leaves the other.
constexpr std::string_view probe_source = R"(
void use(int);
int small(int x) { return x; }
void large(int x) { use(x); use(1); use(2); use(3); use(4); use(5); use(6); use(7); use(8); }
void caller(int x) { large(small(x)); use(0); }
)";

/// Opens a FIFO for both reading and writing. Then neither side's open waits for the other, and a
/// compiler that never opens it looks like one that has closed it.
Result<Fd> open_fifo(const std::string& path) {
  if (::mkfifo(path.c_str(), 0600) != 0 && errno != EEXIST) {
    return system_failure(fmt::format("cannot create {}", path));
  }
  return open_file(path, O_RDWR | O_NONBLOCK);
}

void add_channel_flags(std::vector<std::string>& argv, const std::string& base) {
  std::vector<std::string> flags{"-mllvm", "-enable-ml-inliner=release",
                                 "-mllvm", "-inliner-interactive-channel-base=" + base,
                                 "-mllvm", "-inliner-interactive-include-default"};
  const bool frontend = argv.size() > 1 && argv[1] == "-cc1";
  if (!frontend) {
    // Without this, a command that only links would warn of unused flags.
    flags.insert(flags.begin(), "--start-no-unused-arguments");
    flags.emplace_back("--end-no-unused-arguments");
  }
  argv.insert(argv.begin() + (frontend ? 2 : 1), flags.begin(), flags.end());
}

std::size_t place_of(std::string_view name, const std::vector<std::string>& names) {
  return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

void drop_launchers(std::vector<std::string>& argv) {
  constexpr std::array<std::string_view, 5> launchers{"ccache", "sccache", "distcc", "icecc",
                                                      "buildcache"};
  while (argv.size() > 1 &&
         std::ranges::count(launchers, Path(argv.front()).filename().string()) > 0) {
    argv.erase(argv.begin());
  }
}

Result<> Compiler::probe(const std::string& clang, const Shape& shape) {
  clang_ = clang;
  const Path folder = TRY(program_.scratch_folder());
  TRY(write_file(folder / "probe.c", {probe_source}));
  std::vector<std::string> offered;
  std::vector<std::vector<std::int64_t>> call_sites;
  const Duration limit =
      std::clamp(workplace_.timeout.value_or(probe_limit), least_probe_limit, probe_limit);
  const Outcome outcome =
      TRY(converse({clang, "-Oz", "-c", "-x", "c", folder / "probe.c", "-o", folder / "probe.o"},
                   {[&](const std::vector<std::string>& features) {
                      offered = features;
                      return Result<>();
                    },
                    [&](std::span<const std::int64_t> values) {
                      call_sites.emplace_back(values.begin(), values.end());
                      return false;
                    }},
                   Clock::now() + limit));
  if (outcome.event != Program::Event::exited) {
    program_.stop();
    return fail("{} hangs: it did not compile three short functions within {}", clang,
                format_seconds(to_seconds(limit)));
  }
  if (!outcome.asked || !program_.status().succeeded()) {
    return Failure(Error{
        Fault::failed,
        program_.status().signal != 0 || outcome.asked
            ? fmt::format("{} {} on three short functions", clang, program_.status().describe())
            : fmt::format("{} has no interactive inliner channel; use clang 19", clang),
        program_.crash_report()});
  }
  for (const std::string_view name : {default_feature, overwritten_feature}) {
    const std::size_t place = place_of(name, offered);
    const auto shows = [&](std::int64_t decision) {
      return std::ranges::any_of(call_sites,
                                 [&](const auto& site) { return site[place] == decision; });
    };
    if (place < offered.size() && shows(0) && shows(1)) {
      default_holder_ = name;
      TRY(locate(shape, offered));
      return {};
    }
  }
  return fail("{} does not tell the stock inliner's decision over its channel; use clang 19",
              clang);
}

Result<std::vector<Compiler::Input>> Compiler::locate(
    const Shape& shape, const std::vector<std::string>& offered) const {
  std::vector<std::string> wanted = shape.features;
  if (default_holder_ == overwritten_feature && std::ranges::count(wanted, default_holder_) > 0) {
    return fail("the policy needs {}, which {} overwrites", quote(default_holder_), clang_);
  }
  std::ranges::replace(wanted, std::string(default_feature), default_holder_);
  wanted.push_back(default_holder_);
  std::vector<Input> inputs;
  for (const std::string& name : wanted) {
    const auto [sources, compute] = Feature::named(name);
    for (const std::string_view source : sources) {
      if (place_of(source, offered) == offered.size()) {
        std::vector<std::string> known = standard_features();
        known.insert(known.end(), offered.begin(), offered.end());
        return fail("the policy needs the feature {}, which {} does not offer; {}", quote(source),
                    clang_, suggest(source, known));
      }
    }
    inputs.push_back({compute, {place_of(sources[0], offered), place_of(sources[1], offered)}});
  }
  return inputs;
}

Result<Compiler::Outcome> Compiler::run(std::vector<std::string> argv, Policy& policy,
                                        Instant deadline) {
  std::vector<Input> inputs;
  std::vector<std::int64_t> features(policy.shape().features.size());
  return converse(std::move(argv),
                  {[&](const std::vector<std::string>& offered) -> Result<> {
                     inputs = TRY(locate(policy.shape(), offered));
                     return {};
                   },
                   [&](std::span<const std::int64_t> values) {
                     for (std::size_t i = 0; i < features.size(); ++i) {
                       features[i] = inputs[i].read(values);
                     }
                     return policy.inlines(features, inputs.back().read(values) != 0);
                   }},
                  deadline);
}

Result<Compiler::Outcome> Compiler::converse(std::vector<std::string> argv,
                                             ClangPipes::Listener listener, Instant deadline) {
  const std::string base = TRY(program_.scratch_folder()) / "channel";
  const Fd questions = TRY(open_fifo(base + ".out"));
  const Fd answers = TRY(open_fifo(base + ".in"));
  add_channel_flags(argv, base);
  TRY(program_.start(argv));

  ClangPipes pipes(std::move(listener));
  std::array<char, 16384> buffer{};
  Program::Event event = {};
  while ((event = program_.wait(deadline, questions.get())) == Program::Event::readable) {
    const ssize_t count =
        std::max<ssize_t>(0, ::read(questions.get(), buffer.data(), buffer.size()));
    const auto reply = pipes.receive({buffer.data(), static_cast<std::size_t>(count)});
    if (!reply || !write_all(answers.get(), *reply)) {
      program_.stop();
      return reply ? fail("the compiler does not read its answers") : Failure(reply.error());
    }
    // A compiler that never stops asking would never let `wait` look at the time.
    if (workplace_.cancellation.requested() || Clock::now() >= deadline) {
      return Outcome{workplace_.cancellation.requested() ? Program::Event::cancelled
                                                         : Program::Event::timed_out,
                     true};
    }
  }
  return Outcome{event, pipes.opened()};
}

}  // namespace troupe::inlining
