#include "actors/host/resident.hpp"

#include <algorithm>

#include "actors/base/hash.hpp"

namespace troupe {
namespace {

constexpr int work_per_turn = 256;
/// A batch of a map stops at either of these, and its other items are dealt again.
constexpr std::size_t batch_reply_bytes = std::size_t{128} << 10;
constexpr Duration batch_reply_time = 50ms;

Resident::Output& part(std::unique_ptr<Resident::Output>& output) {
  output = output ? std::move(output) : std::make_unique<Resident::Output>();
  return *output;
}

}  // namespace

/// The duty to answer one request, which all copies of a Responder share.
class Resident::Deferral {
public:
  Deferral(const std::shared_ptr<Resident>& resident, HostId to, const pb::Call& call)
      : resident_(resident), to_(to) {
    call_.set_id(call.id());
    call_.set_one_way(call.one_way());
  }
  Deferral(const Deferral&) = delete;
  Deferral& operator=(const Deferral&) = delete;

  ~Deferral() {
    // While an exception passes, whoever catches it answers.
    if (const auto resident = resident_.lock();
        resident && !resident->stopping_ && std::uncaught_exceptions() == 0) {
      answer(fail("{} has dropped the request unanswered", the_actor(resident->label_)));
    }
  }

  void answer(Result<std::string> result) {
    if (const auto resident = resident_.lock(); resident && !answered_.exchange(true)) {
      resident->reply(to_, call_, std::move(result));
    }
  }

private:
  std::weak_ptr<Resident> resident_;
  HostId to_;
  pb::Call call_;
  std::atomic<bool> answered_ = false;
};

Resident::Resident(std::shared_ptr<HostAccess> host, std::shared_ptr<const Registry> registry,
                   std::uint64_t key, pb::CreateActor order, Holds holds)
    : UserPool(std::move(host)),
      registry_(std::move(registry)),
      key_(key),
      id_(order.spec().id()),
      incarnation_(order.incarnation()),
      label_(label_of(order.spec())),
      snapshot_interval_(from_seconds(order.spec().snapshot_interval())),
      mapped_(order.spec().mapped()),
      durable_(order.spec().durable()),
      birth_(id_ == 0 ? nullptr
                      : std::make_unique<Birth>(
                            Birth{std::move(*order.mutable_spec()), std::move(holds)})) {}

// ---- For the host

void Resident::add(Work work) {
  if (const std::scoped_lock lock(mutex_); !destroying_) {
    mailbox_.push_back(std::move(work));
  }
}

bool Resident::withdraw(HostId from, std::uint64_t call) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(mailbox_, [&](const Work& work) {
    const auto* incoming = std::get_if<Incoming>(&work);
    return incoming != nullptr && incoming->from == from && incoming->call.id() == call;
  });
  return found != mailbox_.end() && (mailbox_.erase(found), true);
}

void Resident::begin_to_destroy() {
  std::list<Work> dropped;
  const std::scoped_lock lock(mutex_);
  stopping_ = destroying_ = true;
  dropped.swap(mailbox_);
}

bool Resident::has_work() {
  const std::scoped_lock lock(mutex_);
  return destroying_ ? !destroyed_ : !stopping_ && !mailbox_.empty();
}

bool Resident::destroyed() {
  const std::scoped_lock lock(mutex_);
  return destroyed_;
}

std::uint32_t Resident::queued() {
  const std::scoped_lock lock(mutex_);
  return static_cast<std::uint32_t>(mailbox_.size());
}

Resident::Output Resident::take_output() {
  const std::scoped_lock lock(mutex_);
  const std::unique_ptr<Output> output = std::move(finished_);
  return output ? std::move(*output) : Output();
}

// ---- Running it

void Resident::take_turn() {
  const Running running(host(), id_, label_);
  if (const std::unique_ptr<Birth> birth = std::move(birth_); birth && !stopping_) {
    const Result<> made = without_throwing([&] { return construct(birth->spec); });
    if (!made) {
      actor_.reset();
      end(made.error());
    } else if (const std::scoped_lock lock(mutex_); true) {
      part(unfinished_).started = true;
    }
    finish_handler();
  }
  for (int count = 0; count < work_per_turn; ++count) {
    std::optional<Work> work = next_work();
    if (!work) {
      break;
    }
    std::visit([this](auto& one) { perform(one); }, *work);
    finish_handler();
  }
  if (std::unique_lock lock(mutex_); destroying_ && !std::exchange(destroyed_, true)) {
    lock.unlock();
    destroy();
  }
}

std::optional<Resident::Work> Resident::next_work() {
  const std::scoped_lock lock(mutex_);
  if (mailbox_.empty() || stopping_) {
    return std::nullopt;
  }
  std::optional<Work> work = std::move(mailbox_.front());
  mailbox_.pop_front();
  if (const auto* incoming = std::get_if<Incoming>(&*work)) {
    in_hand_.emplace(incoming->from, incoming->call.id());
  }
  return work;
}

Result<> Resident::construct(const pb::ActorSpec& spec) {
  const auto params = TRY(registry_->parse_params(detail::AnyActor::kind, spec.type(), ""));
  if (spec.params_type() != params->GetTypeName() &&
      spec.params_type() != NoParams().GetTypeName()) {
    return fail("it takes {} as its params, not {}", params->GetTypeName(), spec.params_type());
  }
  actor_ = TRY(registry_->make<detail::AnyActor>(spec));
  for (const std::string& request : spec.requests()) {
    if (!actor_->answers(fingerprint(request))) {
      return fail("it does not answer {}", request);
    }
  }
  if (const std::scoped_lock lock(mutex_); !mapped_) {
    saves_ = actor_->saves();
  }
  const std::string state = TRY(host()->unpack_state(spec.state()));
  TRY(actor_->start(*this, spec.has_state() ? &state : nullptr));
  // A constructor need not give the same state twice.
  if (saves_ && !spec.has_state()) {
    save();
  }
  return {};
}

void Resident::destroy() {
  if (actor_) {
    if (const Result<> stopped = without_throwing([&] { return actor_->on_stop(), Result<>(); });
        !stopped) {
      log("on_stop threw: " + stopped.error().text());
    }
  }
  actor_.reset();
  drop_map_actors();
  HostAccess::unpin_all();
  const std::scoped_lock lock(mutex_);
  part(finished_).destroyed = true;
}

void Resident::perform(Incoming& incoming) {
  pb::Call& call = incoming.call;
  if (!actor_->answers(call.kind())) {
    Parcel parcel;
    pb::Reply& refusal = *parcel.letter.mutable_reply();
    refusal.set_id(call.id());
    refusal.set_actor(id_);
    refusal.set_incarnation(incarnation_);
    refusal.set_unknown(true);
    const std::scoped_lock lock(mutex_);
    part(unfinished_).letters.emplace_back(incoming.from, std::move(parcel));
    return;
  }
  const Cargo cargo{std::move(*call.mutable_payload()), std::move(incoming.holds)};
  const Result<View> request = host()->unpack(cargo);
  if (!request || call.batch()) {
    reply(incoming.from, call, request.and_then([&](const View& view) {
      return handle_batch(call.kind(), view.bytes());
    }));
    return;
  }
  std::shared_ptr<Deferral> deferral;
  auto result = handle(call.kind(), request->bytes(), [&]() -> detail::Respond {
    deferral = std::make_shared<Deferral>(shared_from_this(), incoming.from, call);
    return [deferral](Result<std::string> later) { deferral->answer(std::move(later)); };
  });
  if (result) {
    deferral ? deferral->answer(std::move(*result))
             : reply(incoming.from, call, std::move(*result));
  }
}

std::optional<Result<std::string>> Resident::handle(std::uint64_t kind, std::string_view request,
                                                    const std::function<detail::Respond()>& defer) {
  detail::Turn turn{kind, request, [&] { return defer(); }};
  std::optional<Result<std::string>> result;
  const Result<> ran =
      without_throwing([&] { return result = actor_->handle(turn, *this), Result<>(); });
  changed_ |= turn.changes;
  if (!ran) {
    return Failure(
        Error{Fault::failed,
              fmt::format("{} threw while it handled {}: {}", the_actor(label_),
                          turn.request_name != nullptr ? *turn.request_name : "a request",
                          ran.error().message),
              ran.error().detail});
  }
  return result;
}

Result<std::string> Resident::handle_batch(std::uint64_t kind, std::string_view batch) {
  const auto requests = TRY(detail::parse<pb::MapBatch>(batch));
  const std::function<detail::Respond()> defer = [] { return [](const Result<std::string>&) {}; };
  pb::MapBatch replies;
  std::size_t bytes = 0;
  const Instant start = Clock::now();
  for (const std::string& request : requests.items()) {
    Result<std::string> result =
        handle(kind, request, defer).value_or(fail("a map's handler must reply at once"));
    if (!result) {
      (*replies.mutable_errors())[replies.items_size()] =
          as_trouble({Fault::failed, result.error().message, result.error().detail});
    }
    replies.add_items(std::move(result).value_or(""));
    bytes += replies.items().rbegin()->size();
    if (bytes >= batch_reply_bytes || Clock::now() - start > batch_reply_time || stopping_) {
      break;
    }
  }
  return replies.SerializeAsString();
}

void Resident::perform(const HostRequest::Task& task) {
  changed_ |= task.changes;
  if (const Result<> ran = without_throwing(task.run); !ran && id_ != 0) {
    end(ran.error());
  }
}

void Resident::perform(const ChildFailure& failure) {
  const Result<bool> handled =
      without_throwing([&] { return Result<bool>(actor_->on_failure(failure)); });
  changed_ |= handled.value_or(false);
  if (!handled.value_or(false)) {
    end(handled ? failure.cause : handled.error());
  }
}

void Resident::reply(HostId to, const pb::Call& call, Result<std::string> result) {
  if (!result && call.one_way()) {
    // Nobody waits for the error, so it is the actor's own.
    end(result.error());
    return;
  }
  Result<Cargo> cargo =
      call.one_way() ? Cargo() : std::move(result).and_then([&](std::string bytes) {
        return host()->pack(std::move(bytes));
      });
  Parcel parcel;
  pb::Reply& answer = *parcel.letter.mutable_reply();
  answer.set_id(call.id());
  answer.set_actor(id_);
  answer.set_incarnation(incarnation_);
  if (cargo) {
    *answer.mutable_payload() = std::move(cargo->payload);
    parcel.holds = std::move(cargo->holds);
  } else {
    // What the handler has met, such as a lost request of its own, is not what this request has.
    *answer.mutable_error() =
        as_trouble({Fault::failed, cargo.error().message, cargo.error().detail});
  }
  const bool own_thread = Running::here() != nullptr && Running::here()->actor == id_;
  std::unique_lock lock(mutex_);
  const bool awaits_handler = in_hand_ == std::pair(to, call.id()) || (own_thread && saves_);
  part(awaits_handler ? unfinished_ : finished_).letters.emplace_back(to, std::move(parcel));
  lock.unlock();
  if (!awaits_handler && !own_thread) {
    host()->hand_in({HostRequest::Collect{key_, false}});
  }
}

void Resident::end(const std::optional<Error>& failure) {
  pb::EndActor request;
  request.set_actor(id_);
  request.set_incarnation(incarnation_);
  if (failure) {
    *request.mutable_failure() = as_trouble({Fault::failed, failure->message, failure->detail});
  }
  const bool own_thread = Running::here() != nullptr && Running::here()->actor == id_;
  if (const std::scoped_lock lock(mutex_); !stopping_.exchange(true)) {
    part(own_thread ? unfinished_ : finished_).end = std::move(request);
  }
  if (!own_thread) {
    host()->hand_in({HostRequest::Collect{key_, false}});
  }
}

void Resident::finish_handler() {
  const bool changed = std::exchange(changed_, false) && actor_ && !mapped_;
  if (changed && saves_ && !takes_snapshots()) {
    save();
  } else if (changed && saves_ && !std::exchange(snapshot_due_, true)) {
    const auto snapshot = [this] { return snapshot_due_ = false, save(), Result<>(); };
    host()->hand_in({HostRequest::Task{id_, snapshot_interval_, snapshot, false}});
  }
  HostAccess::unpin_all();

  std::unique_ptr<Output> latest;
  const std::scoped_lock lock(mutex_);
  in_hand_.reset();
  if (changed && !saves_ && !std::exchange(known_changed_, true)) {
    part(unfinished_).unsaved = true;
  }
  latest = std::move(unfinished_);
  if (!finished_ || !latest) {
    finished_ = finished_ ? std::move(finished_) : std::move(latest);
    return;
  }
  std::ranges::move(latest->letters, std::back_inserter(finished_->letters));
  if (latest->state) {
    finished_->state.swap(latest->state);
    finished_->held_by_state.swap(latest->held_by_state);
  }
  finished_->unsaved |= latest->unsaved;
  finished_->started |= latest->started;
  finished_->end = finished_->end ? finished_->end : latest->end;
}

Result<> Resident::secure(const Holds& holds) {
  // On the coordinator's machine, they are in that store already.
  if (host()->site().setup().route().address().empty()) {
    return {};
  }
  std::vector<ObjectId> secured;
  for (const Hold& hold : holds) {
    if (pb::Letter request; !std::ranges::binary_search(secured_, secured.emplace_back(*hold))) {
      request.set_rescue_object(*hold);
      TRY(host()->ask(main_host, std::move(request)));
    }
  }
  std::ranges::sort(secured);
  secured_ = std::move(secured);
  return {};
}

void Resident::save() {
  constexpr std::size_t largest_state = std::size_t{2000} << 20;
  Holds holds;
  Result<std::string> state = without_throwing([&]() -> Result<std::string> {
    std::string saved = actor_->save().value_or("");
    if (saved.size() > largest_state) {
      return fail("it is larger than 2000 MiB; keep most of it in objects");
    }
    if (durable_) {
      // It goes into the run's checkpoint, which outlasts every object.
      holds = host()->acquire_named_in(saved);
    } else {
      saved = TRY(host()->pack_state(std::move(saved), holds));
    }
    TRY(secure(holds));
    return saved;
  });
  if (!state) {
    if (const std::scoped_lock lock(mutex_); unfinished_) {
      unfinished_->letters.clear();
    }
    end(fail("its state cannot be saved: {}", state.error().text()).value());
    return;
  }
  const std::scoped_lock lock(mutex_);
  part(unfinished_).state = std::move(*state);
  unfinished_->held_by_state.swap(holds);
}

}  // namespace troupe
