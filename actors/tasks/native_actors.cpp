#include "actors/tasks/native_actors.hpp"

#include "actors/base/text.hpp"
#include "actors/tasks/mappings.hpp"

namespace troupe {
namespace {

/// A request's name is such as "ps.Pull with ps.Weights".
constexpr std::string_view with = " with ";

void add_result(AgentMail& news, std::uint64_t number, RefId task,
                const Result<std::string>& record) {
  pb::PythonMail::Item& item = *news.mail.add_items();
  item.set_peer(number);
  // What the actor's own handler has returned is `failed`.
  const Raised raised =
      record || record.error().fault == Fault::failed ? Raised::by_user : Raised::actor_died;
  append_frame(*item.mutable_frames(),
               {Op::result, task, 0, 0, static_cast<std::uint32_t>(Verdict::done),
                record ? *record : error_record(raised, record.error().text())});
}

}  // namespace

void NativeActors::take(const pb::PythonMail& orders) {
  for (const pb::PythonMail::Item& order : orders.items()) {
    const std::uint64_t number = order.peer();
    if (order.has_start()) {
      Native& native = actors_[number];
      *native.last_reference = number << ref_counter_bits;
      native.connection = without_throwing([&] { return start(order.start(), native); });
    } else if (order.has_kill()) {
      end(number);
    }
    for_each_frame(order.frames(), [&](const Frame& frame) {
      const auto native = actors_.find(number);
      if (native == actors_.end() || frame.op == Op::quit) {
        return end(number);
      }
      if (const Result<> sent =
              frame.op == Op::run ? call(number, native->second, frame) : Result<>();
          !sent) {
        AgentMail news;
        add_result(news, number, frame.a, fail("{}", sent.error().text()));
        deliver_(std::move(news));
      }
    });
  }
}

Result<std::shared_ptr<ActorConnection>> NativeActors::start(const std::string& order,
                                                             Native& native) {
  const auto options = nlohmann::json::parse(order);
  const std::string type = options.at("type");
  const std::string params_type =
      TRY(registry_.parse_params(detail::AnyActor::kind, type, ""))->GetTypeName();
  const auto params = TRY(message_from_json(params_type, options.at("params").get<std::string>()));
  pb::ActorSpec spec = spec_for({type, params.get(), {}});
  native.requests = TRY(registry_.make<detail::AnyActor>(spec))->requests();
  SpawnOptions spawning{.max_restarts = options.at("max_restarts")};
  spawning.resources = {options.at("cpus"), options.at("memory"), options.at("gpus"), "",
                        options.at("labels")};
  TRY(set_options(spec, spawning));
  std::shared_ptr<ActorConnection> connection = pool_.start(std::move(spec));
  // Its callers hear of a failure, which would otherwise fail the run.
  connection->ended();
  return connection;
}

Result<> NativeActors::call(std::uint64_t number, Native& native, const Frame& run) {
  const std::shared_ptr<ActorConnection> connection = TRY(native.connection);
  if (!std::exchange(native.constructed, true)) {
    await(number, native, run.a, std::static_pointer_cast<Slot>(connection->started()), "");
    return {};
  }
  // The text is the request's name, a space, and its fields.
  const std::string_view text = text_in(run.body);
  const std::string name(text.substr(0, text.find(' ')));
  std::vector<std::string> known;
  for (const detail::RequestType* type : native.requests) {
    const std::string request = type->name.substr(0, type->name.find(with));
    if (known.emplace_back(request.substr(request.rfind('.') + 1)) == name) {
      const auto message = TRY(message_from_json(request, text.substr(name.size())));
      await(number, native, run.a,
            connection->call(*type, message->SerializeAsString(), Duration::max(), false),
            type->name.substr(request.size() + with.size()));
      return {};
    }
  }
  return fail("the actor has no request {}; {}", quote(name), suggest(name, known));
}

void NativeActors::await(std::uint64_t number, const Native& native, RefId task,
                         const std::shared_ptr<Slot>& slot, const std::string& reply) {
  const auto take_reply = [=, deliver = deliver_, last = native.last_reference]() -> Result<> {
    AgentMail news;
    std::string made;
    const auto refer = [&](const std::string& text) -> RefId {
      Hold hold = slot->host()->acquire_named(text);
      if (!hold) {
        return 0;
      }
      const RefId reference = ++*last;
      pb::PythonMail::Item& stored = *news.mail.add_items();
      stored.set_peer(number);
      stored.set_stored(*hold);
      pb::PythonMail::Item& put = *news.mail.add_items();
      put.set_peer(number);
      append_frame(
          *put.mutable_frames(),
          {.op = Op::put, .a = reference, .body = bytes_of(RecordHeader{.object = *hold})});
      news.holds.push_back(std::move(hold));
      made += bytes_of(reference);
      return reference;
    };
    add_result(news, number, task, slot->wait().map([&](const std::string& bytes) {
      // A request that has no reply names no type.
      const auto message = message_from_json(reply, "{}");
      return message && (*message)->ParseFromString(bytes) ? record_of(**message, refer)
                                                           : std::string(none_record);
    }));
    append_frame(*news.mail.mutable_items()->rbegin()->mutable_frames(),
                 {.op = Op::drop, .body = made});
    deliver(std::move(news));
    return {};
  };
  // On another thread, as a large reply may have to be fetched.
  slot->when_ready(
      [host = slot->host(), take_reply] { host->hand_in({HostRequest::Task{0, {}, take_reply}}); });
  pool_.host()->hand_in({HostRequest::Flush()});
}

void NativeActors::end(std::uint64_t number) {
  if (const auto native = actors_.extract(number)) {
    native.mapped().connection ? (*native.mapped().connection)->kill() : void();
    AgentMail news;
    pb::PythonMail::Item& item = *news.mail.add_items();
    item.set_peer(number);
    item.mutable_exit()->set_how("was ended");
    deliver_(std::move(news));
  }
}

}  // namespace troupe
