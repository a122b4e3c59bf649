#include "actors/tasks/task_table.hpp"
#include "tests/fuzz/targets/targets.hpp"

namespace troupe::fuzz {
namespace {

constexpr std::uint64_t script_peer = guest_bit + 1;

pb::PythonMail::Item& add_item(pb::PythonMail& mail, std::uint64_t peer) {
  pb::PythonMail::Item& item = *mail.add_items();
  item.set_peer(peer);
  return item;
}

/// One step is a byte that says who speaks, two bytes of length, and what is said. An `m` brings an
/// agent's mail, an `s` the script's frames, and a digit those of the worker with that number. An
/// `x` is the end of the worker that the first byte names, and anything else lets time pass.
pb::PythonMail mail_of(char speaker, std::string_view said) {
  pb::PythonMail mail;
  if (speaker == 'm') {
    std::ignore = mail.ParseFromString(std::string(said));
  } else if (speaker == 's' || (speaker >= '0' && speaker <= '9')) {
    add_item(mail, speaker == 's' ? script_peer : speaker - '0').set_frames(std::string(said));
  } else if (speaker == 'x' && !said.empty()) {
    add_item(mail, said[0] - '0').mutable_exit();
  }
  return mail;
}

}  // namespace

/// The first byte says whether the run is on a cluster. Steps follow.
void fuzz_tasks(std::string_view input) {
  const bool cluster = input.starts_with('c');
  TaskTable table({"fuzz",
                   cluster ? ShareTable::Supply::cluster : ShareTable::Supply::one_machine,
                   {[](std::uint64_t, const Demand&) {}, [](std::uint64_t) {}},
                   [](std::string_view) {},
                   [](std::uint64_t, const Holds&) {}});
  pb::PythonMail greeting;
  pb::PythonHello& hello = *add_item(greeting, 0).mutable_hello();
  hello.set_node("here");
  hello.set_offer(R"({"CPU": 2, "GPU": 1, "memory": 1e9})");
  append_frame(*add_item(greeting, script_peer).mutable_frames(),
               {.op = Op::hello, .c = python_protocol});
  table.take(main_host, greeting, {});

  const Holds holds{std::make_shared<const ObjectId>(1)};
  Instant now;
  const auto settle = [&] {
    for (const auto& [host, mail] : table.settle()) {
      for (const pb::PythonMail::Item& item : mail.items()) {
        require(for_each_frame(item.frames(), [](const Frame&) {}).empty(),
                "it sends whole frames");
      }
    }
    std::ignore = table.actors();
  };
  for (input.remove_prefix(input.empty() ? 0 : 1); input.size() >= 3;) {
    std::uint16_t size = 0;
    std::memcpy(&size, input.data() + 1, sizeof size);
    const pb::PythonMail mail = mail_of(input[0], input.substr(3, size));
    input.remove_prefix(std::min<std::size_t>(input.size(), 3 + size));
    table.set_time(now += mail.items().empty() ? 2s : 0s);
    mail.items().empty() ? table.tick() : table.take(main_host, mail, holds);
    settle();
  }
  table.lose_agent(main_host, "has gone");
  settle();
  require(table.census().at("grants") == 0, "no grant outlives its agent");
}

}  // namespace troupe::fuzz
