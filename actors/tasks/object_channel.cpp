#include "actors/tasks/object_channel.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/frames.hpp"
#include "actors/process/python/channel.hpp"

namespace troupe {

void serve_objects(Fd socket, const std::shared_ptr<HostAccess>& host,
                   const std::function<void(std::uint64_t, Hold)>& stored) {
  const PythonChannel channel(std::move(socket));
  std::vector<Fd> received;
  const auto carry_out = [&](const std::string& text) -> Result<> {
    const auto request = nlohmann::json::parse(text);
    if (request.contains("get")) {
      const ObjectCache::Content content = TRY(host->get_file(request.at("get")));
      channel.send({{"size", content.size}}, std::array{content.file.get()});
    } else if (request.contains("put")) {
      Hold hold = TRY(received.empty() ? fail("the node has run out of descriptors")
                                       : host->put_file(received[0], request.at("put")));
      const ObjectId object = *hold;
      stored(request.at("maker"), std::move(hold));
      channel.send({{"object", object}});
    } else if (request.contains("file")) {
      const Fd file = TRY(memory_file("troupe-object"));
      channel.send(nlohmann::json::object(), std::array{file.get()});
    } else {
      const pb::ProcessSetup& setup = host->site().setup();
      channel.send({{"node", node_of(setup)}, {"address", setup.address()}});
    }
    return {};
  };
  for (std::string text; receive_frame(channel.fd(), text, &received); received.clear()) {
    if (const Result<> done = without_throwing([&] { return carry_out(text); }); !done) {
      // Without a descriptor to dial it with, the store seems not to answer.
      channel.send({{"error", done.error().message},
                    {"lost", done.error().fault == Fault::lost},
                    {"passes", contains_any(done.error().message,
                                            {"out of descriptors", "Too many open files",
                                             "store does not answer"})}});
    }
  }
}

}  // namespace troupe
