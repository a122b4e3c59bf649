#include <poll.h>

#include "actors/net/sockets.hpp"
#include "actors/process/program.hpp"
#include "actors/process/python/channel.hpp"
#include "actors/process/python/package.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

struct PythonJob {
  PythonJob() {
    must(unpack_python_package(folder.path()));
    workplace.folder = folder.path();
    workplace.environment = current_environment();
    set_variable(workplace.environment, "TROUPE_CHANNEL", must(listener.open()));
  }

  TemporaryFolder folder;
  Workplace workplace;
  PythonListener listener;
  Program program{workplace};
};

TEST_CASE_FIXTURE(PythonJob, "the reports of a rank's processes arrive in the order of sending") {
  must(program.run({"python3", "-c", R"(
import os, troupe
troupe.report(1)
if os.fork() == 0:
    troupe.report(2)
    os._exit(0)
os.wait()
troupe.report(3)
)"},
                   1min));
  std::vector<int> steps;
  for (const PythonListener::Request& request : listener.receive()) {
    steps.push_back(request.message.value("step", 0));
  }
  CHECK(steps == std::vector{0, 1, 2, 3});
  CHECK(!wait_for(listener.fd(), POLLIN, Clock::now()));
}

TEST_CASE_FIXTURE(PythonJob,
                  "large frames and descriptors cross a channel, and stray text closes it") {
  auto [ours, theirs] = must(socket_pair());
  PythonChannel channel(std::move(ours));
  must(program.start({"python3", "-c", R"(
import os
from troupe._channel import Channel
channel = Channel.inherited()
message, (file,) = channel.receive()
channel.send({"text": message["text"] + os.read(file, 100).decode()})
channel.receive()
os.write(3, b"stray text")
)"},
                     std::array{theirs.get()}));
  theirs.close();
  const auto next = [&channel] {
    Result<std::vector<nlohmann::json>> messages;
    while (messages && messages->empty() && channel.is_open()) {
      REQUIRE(wait_for(channel.fd(), POLLIN, Clock::now() + 1min));
      messages = channel.receive();
    }
    return messages;
  };
  const std::string large(1 << 20, 'x');
  channel.send({{"text", large}}, std::array{must(memory_file("test", "é")).get()});
  CHECK((must(next()).at(0).at("text").get<std::string>() == large + "é"));
  channel.send(nlohmann::json::object());
  CHECK_MENTIONS(error_of(next()), "'stray text'");
  CHECK(!channel.is_open());
}

}  // namespace
}  // namespace troupe::testing
