#include "actors/process/crash_handler.hpp"

#include <cxxabi.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include TROUPE_BACKTRACE_HEADER
#include <dlfcn.h>
#include <link.h>
#include <list>

namespace troupe {
namespace {

/// An error shows only the end of stderr.
constexpr int most_frames_shown = 16;
/// The heap may be damaged or locked, so making the report may never end.
constexpr unsigned seconds_for_backtrace = 5;

thread_local std::uint64_t actor_of_this_thread = 0;
int crash_note = -1;
std::atomic<int> fatal_signal = 0;
/// The loader's entry for each library that was loaded from memory, and that library's origin.
std::list<std::pair<link_map*, std::string>> origins;

struct Backtrace {
  backtrace_state* state;
  int shown = 0;
  const char* symbol = nullptr;
};

void ignore_backtrace_error(void* /*trace*/, const char* /*message*/, int /*number*/) {}

int print_frame(void* data, std::uintptr_t address, const char* file, int line,
                const char* function) {
  Backtrace& trace = *static_cast<Backtrace*>(data);
  trace.symbol = function;
  if (function == nullptr) {
    const auto keep = [](void* same, std::uintptr_t, const char* name, std::uintptr_t,
                         std::uintptr_t) { static_cast<Backtrace*>(same)->symbol = name; };
    backtrace_syminfo(trace.state, address, keep, ignore_backtrace_error, data);
  }
  if (trace.symbol == nullptr) {
    return 0;
  }
  // It is not freed, as the process is about to end.
  const char* readable = abi::__cxa_demangle(trace.symbol, nullptr, nullptr, nullptr);
  const std::string_view name = readable != nullptr ? readable : trace.symbol;
  write_all(STDERR_FILENO,
            fmt::format("#{} {:.150}{}\n", trace.shown, name,
                        file != nullptr ? fmt::format(" at {}:{}", file, line) : ""));
  // All below that is Troupe's own.
  return static_cast<int>(++trace.shown >= most_frames_shown ||
                          name.starts_with("troupe::Resident::"));
}

void die_of_fatal_signal(int /*signal*/) {
  // Not before now, as the backtrace must come from what was loaded, whatever became of its origin.
  for (auto& [entry, origin] : origins) {
    entry->l_name = origin.data();
  }
  std::ignore = std::signal(fatal_signal, SIG_DFL);
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
  std::ignore = std::raise(fatal_signal);
}

void report_crash(int signal) {
  if (int none = 0; !fatal_signal.compare_exchange_strong(none, signal)) {
    // Another thread is reporting, or this one's report has crashed. The alarm ends either.
    for (;;) {
      ::pause();
    }
  }
  std::ignore = ::pwrite(crash_note, &actor_of_this_thread, sizeof actor_of_this_thread, 0);
  std::ignore = std::signal(SIGALRM, die_of_fatal_signal);
  ::alarm(seconds_for_backtrace);
  Backtrace trace{backtrace_create_state(nullptr, 0, ignore_backtrace_error, nullptr)};
  backtrace_full(trace.state, 1, print_frame, ignore_backtrace_error, &trace);
  die_of_fatal_signal(signal);
}

}  // namespace

void handle_crashes(Fd note) {
  crash_note = note.release();
  std::ignore = ::ftruncate(crash_note, 0);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    // A sanitizer's own report is better.
    if (const auto earlier = std::signal(signal, report_crash); earlier != SIG_DFL) {
      std::ignore = std::signal(signal, earlier);
    }
  }
}

void name_in_core_files(void* library, const std::string& origin) {
  if (link_map* entry = nullptr;
      ::dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) == 0) {
    origins.emplace_back(entry, origin);
  }
}

void blame_crashes_on(std::uint64_t actor) { actor_of_this_thread = actor; }

std::uint64_t culprit_in(const Fd& note) {
  // Anything longer is not a note.
  std::array<std::uint64_t, 2> words{};
  return ::pread(note.get(), words.data(), sizeof words, 0) == sizeof words[0] ? words[0] : 0;
}

}  // namespace troupe
