#include "actors/process/program.hpp"

#include <csignal>

#include "actors/base/text.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

struct Shell {
  Shell() {
    workplace.folder = folder.path();
    workplace.environment = current_environment();
    workplace.print = [this](std::string_view text) { printed += text; };
  }

  Program::Event run(const std::string& line) {
    must(program.start({"sh", "-c", line}));
    return program.wait(Clock::now() + 1min);
  }

  /// Whether the process whose id the program printed last still exists.
  [[nodiscard]] bool printed_process_exists() const {
    return ::kill(std::stoi(std::string(last_line(program.stdout_tail()))), 0) == 0;
  }

  TemporaryFolder folder;
  Workplace workplace;
  std::string printed;
  Program program{workplace};
};

TEST_CASE_FIXTURE(Shell, "a program's status and last words") {
  CHECK(run("pwd; echo oops >&2; exit 3") == Program::Event::exited);
  CHECK(program.status().describe() == "exited with status 3");
  CHECK(last_line(program.stdout_tail()) == std::filesystem::canonical(folder.path()).string());
  CHECK(program.crash_report() == "  oops");

  run("kill -SEGV $$");
  CHECK_MENTIONS(program.status().describe(), "was killed by SIGSEGV");
  CHECK(error_of(program.start({"no-such-program"})) ==
        "cannot run 'no-such-program': No such file or directory");
}

TEST_CASE_FIXTURE(Shell, "a tool gives all of its output, or says why not") {
  CHECK(must(program.run({"head", "-c", "100000", "/dev/zero"}, 1min)).size() == 100000);
  CHECK(program.run({"sh", "-c", "echo oops >&2; exit 3"}, 1min, "`setup`").error().text() ==
        "`setup` exited with status 3\n  oops");
  CHECK(error_of(program.run({"sleep", "600"}, 10ms)) == "sleep did not finish within 10 ms");
  CHECK(!program.running());
}

TEST_CASE_FIXTURE(Shell, "a program gets three descriptors, and default signal handling") {
  run("exec ls /proc/self/fd");
  // The fourth is ls's own.
  CHECK(program.stdout_tail() == "0\n1\n2\n3\n");
  run("kill -PIPE $$");
  CHECK(program.status().signal == SIGPIPE);
}

TEST_CASE_FIXTURE(Shell, "a daemon does not outlive the program that started it") {
  run("(setsid sh -c 'echo $$ > pid; exec sleep 600' &); until [ -s pid ]; do sleep 0.01; done; "
      "cat pid");
  CHECK(program.status().succeeded());
  CHECK(!printed_process_exists());
}

TEST_CASE_FIXTURE(Shell,
                  "stopping a program ends its tree, and leaves the keeper fit for the next") {
  must(program.start({"sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"}));
  while (program.stdout_tail().empty()) {
    REQUIRE(program.wait(Clock::now() + 5ms) == Program::Event::timed_out);
  }
  CHECK(printed_process_exists());
  workplace.cancellation.request();
  CHECK(program.wait(Instant::max()) == Program::Event::cancelled);
  program.stop();
  CHECK(!printed_process_exists());
  must(program.start({"true"}));
  program.stop(1min);
  CHECK(program.status().succeeded());
}

TEST_CASE_FIXTURE(Shell, "a keeper that is killed is replaced") {
  // Only once the keeper has said that the program started.
  must(program.start(
      {"sh", "-c", "until [ -e go ]; do sleep 0.01; done; kill -KILL $PPID; sleep 600"}));
  must(replace_file(folder.path() / "go", {""}));
  program.wait(Clock::now() + 1min);
  CHECK(program.status().signal == SIGKILL);
  run("echo back");
  CHECK(program.stdout_tail() == "back\n");
}

TEST_CASE_FIXTURE(Shell, "a result line is kept out of the log, after any flood") {
  program.hold_back_last_line();
  run("yes | head -n 200000; echo 0.5; echo");
  CHECK(last_line(program.stdout_tail()) == "0.5");
  CHECK(printed.size() == 400'000);
}

}  // namespace
}  // namespace troupe::testing
