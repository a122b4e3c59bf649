#include "actors/host/actor_host.hpp"

#include <unistd.h>

#include <deque>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/directory/directory.hpp"
#include "actors/host/calls.hpp"
#include "actors/host/peers.hpp"
#include "actors/host/residents.hpp"
#include "actors/host/service_link.hpp"
#include "actors/runtime/spawner.hpp"

namespace troupe {
namespace {

using Role = HostSetup::Role;

constexpr Duration host_tick = 100ms;
/// Held-back letters and the replies of a turn that goes on wait between these two times.
constexpr Duration quickest_look = 2ms;
constexpr Duration slowest_look = 32ms;
/// How long the end of a run waits for one-way messages, and then for actors' `on_stop`.
constexpr Duration finish_limit = 10s;
constexpr std::size_t relayed_piece = std::size_t{4} << 20;

struct Finishing {
  /// It waits for one-way messages, then for actors to stop, and then for its last report.
  enum class Stage : std::uint8_t { sending, stopping, reporting };

  std::shared_ptr<Slot> slot;
  Instant until;
  Stage stage = Stage::sending;
};

class HostActor final : public Actor<ActorHost> {
public:
  HostActor(caf::actor_config& config, Services& node, HostSetup setup = {},
            std::shared_ptr<HostAccess>* access = nullptr)
      : Actor(config, node),
        setup_(std::move(setup)),
        seed_(fingerprint(fmt::format("{} {}", caf::to_string(node.system.node()), id()))),
        access_(std::make_shared<HostAccess>(handle(), setup_.site ? setup_.site : node.host_site,
                                             seed_)) {
    if (access != nullptr) {
      *access = access_;
    }
  }

  const char* name() const override { return "actor host"; }

private:
  Behavior make_behavior() override {
    assemble();
    return {
        [](const pb::Prepare&) { return pb::Prepared(); },
        [this](HostRequest& request) {
          begin();
          std::visit([this](auto& what) { take(what); }, request.what);
          settle();
        },
        [this](pb::Envelope& envelope) {
          peers_->receive(envelope, caf::actor_cast<Addressee>(current_sender()));
          begin();
          settle();
        },
        [this](const pb::ListActors& request) {
          pb::ActorList list = directory_ ? directory_->list(request.after()) : pb::ActorList();
          if (!list.more() && request.after() != UINT64_MAX) {
            list.MergeFrom(access_->python_actors());
          }
          return list;
        },
        [this](const pb::WorkerUp& up, const caf::actor& member) {
          const bool is_thread = member.node() == node();
          is_thread ? void() : peers_->add_link(up.worker(), caf::actor_cast<Addressee>(member));
          directory().add_worker(up, is_thread ? main_host : up.worker());
          settle();
        },
        [this](const pb::WorkerDown& down) {
          down.worker() == 0 ? void() : lose_host(down.worker());
          directory().remove_worker(down);
          settle();
        },
        [this](const pb::PoolFailed&) { quit(); },
    };
  }

  void assemble() {
    const Post post = [this](HostId to, Parcel parcel) { route(to, std::move(parcel), true); };
    peers_ = std::make_unique<Peers>(
        *this, access_->site(),
        Peers::Events{[this](HostId from, pb::Letter& letter) { receive(from, letter); },
                      [this](HostId guest) {
                        lose_host(guest);
                        directory().remove_guest(guest);
                        settle();
                      },
                      [this] { settle(); }});
    calls_ = std::make_unique<Calls>(
        Calls::Outputs{std::bind_front(&HostActor::route, this),
                       [this](ActorId actor) { return access_->find_callee(actor); }});
    residents_ = std::make_unique<Residents>(
        access_,
        setup_.registry
            ? setup_.registry
            : std::shared_ptr<const Registry>(std::shared_ptr<void>(), &services().registry),
        post, [this] { return make_executor("actors"); });
    if (setup_.role == Role::main) {
      peers_->set_own_id(main_host);
      service_ = std::make_unique<ServiceLink>(*this, setup_.service, setup_.run);
      directory_ = std::make_unique<Directory>(directory_outputs(post));
    } else if (setup_.role == Role::guest) {
      peers_->set_own_id(seed_ | guest_bit);
      peers_->add_link(main_host, setup_.service);
      watch(setup_.service, [this](const Error&) { quit(); });
    }
  }

  /// Dropping the slots fails whoever waits for them.
  void release() override {
    access_->close();
    residents_.reset();
    calls_.reset();
    directory_.reset();
    service_.reset();
    peers_.reset();
    inbox_.clear();
    questions_.clear();
    timers_.clear();
    unheard_.clear();
    finish_.reset();
    access_.reset();
    setup_.service = nullptr;
  }

  Directory& directory() {
    directory_->set_time(now());
    return *directory_;
  }

  /// A training's host is seldom used, and until then costs nothing.
  void begin() {
    if (peers_->own_id() && !std::exchange(begun_, true)) {
      Parcel hello;
      hello.letter.mutable_hello()->set_pid(::getpid());
      hello.letter.mutable_hello()->set_store(access_->site().objects().name());
      route(main_host, std::move(hello), true);
      tick();
    }
  }

  // ---- From users' threads

  void take(HostRequest::Flush /*request*/) { peers_->flush(true); }
  void take(OutgoingCall& call) { calls_->call(std::move(call)); }
  void take(HostRequest::Watch& request) { calls_->watch(std::move(request)); }
  void take(const HostRequest::Withdraw& request) { calls_->withdraw(request.actor, request.call); }
  void take(const HostRequest::Collect& request) { residents_->collect(request); }
  void take(const HostRequest::Finish& request) {
    finish_ = Finishing{request.slot, now() + finish_limit};
  }

  void take(HostRequest::Spawn& request) {
    calls_->expect(*request.callee);
    route(main_host, std::move(request.parcel), true);
  }

  void take(HostRequest::Send& request) {
    if (request.slot && gone_.contains(request.to)) {
      request.slot->set(fail(Fault::lost, "the process that had it has gone"));
    } else if (request.slot) {
      questions_.try_emplace(request.parcel.letter.question(), request.to, request.slot);
    }
    route(request.to, std::move(request.parcel), true);
  }

  void take(HostRequest::Task& task) {
    if (const Duration delay = std::exchange(task.delay, 0s); delay > 0s) {
      // Kept here, so that it is dropped with this actor and not with CAF's clock.
      const auto timer = timers_.insert(timers_.end(), std::move(task));
      after(delay, [this, timer] {
        take(*timer);
        timers_.erase(timer);
        settle();
      });
    } else {
      const ActorId actor = task.actor;
      residents_->add(actor, std::move(task));
    }
  }

  // ---- Letters

  void route(HostId to, Parcel parcel, bool urgent) {
    if (to == peers_->own_id()) {
      inbox_.emplace_back(to, std::move(parcel));
      return;
    }
    parcel.letter.clear_objects();
    for (const Hold& hold : parcel.holds) {
      Parcel grant;
      grant.letter.mutable_reference()->set_object(*hold);
      grant.letter.mutable_reference()->set_sent_to(to);
      route(main_host, std::move(grant), true);
      parcel.letter.add_objects(*hold);
    }
    peers_->post(to, std::move(parcel.letter), urgent);
  }

  void receive(HostId from, pb::Letter& letter) {
    Holds holds;
    for (const ObjectId object : letter.objects()) {
      Parcel receipt;
      receipt.letter.mutable_reference()->set_object(object);
      receipt.letter.mutable_reference()->set_taken_from(from);
      route(main_host, std::move(receipt), true);
      holds.push_back(access_->adopt(object));
    }
    inbox_.emplace_back(from, Parcel{std::move(letter), std::move(holds)});
  }

  /// Reads the letters that events have led to, and then sends and runs what those have.
  void settle() {
    for (; !inbox_.empty(); inbox_.pop_front()) {
      read(inbox_.front().first, inbox_.front().second);
    }
    residents_->dispatch();
    const bool held_back = peers_->flush(false);
    if (held_back || residents_->starved()) {
      look_within(quickest_look);
    } else if (residents_->busy()) {
      look_within(look_interval_);
    }
    if (finish_) {
      go_on_finishing(Finishing(*finish_));
    }
  }

  void read(HostId from, Parcel& parcel) {
    pb::Letter& letter = parcel.letter;
    switch (letter.content_case()) {
      case pb::Letter::kCall:
        look_interval_ = quickest_look;
        return residents_->deliver(from, std::move(*letter.mutable_call()),
                                   std::move(parcel.holds));
      case pb::Letter::kReply:
        return calls_->take_reply(*letter.mutable_reply(), std::move(parcel.holds));
      case pb::Letter::kWithdraw:
        return residents_->withdraw(from, letter.withdraw());
      case pb::Letter::kClosed:
        return calls_->take_closed(letter.closed());
      case pb::Letter::kAnswer:
        return take_answer(*letter.mutable_answer(), std::move(parcel.holds));
      case pb::Letter::kCreate:
        return residents_->create(std::move(*letter.mutable_create()), std::move(parcel.holds));
      case pb::Letter::kNews:
        return take_news(letter.news());
      case pb::Letter::kCommitted:
        return residents_->note_committed(letter.committed());
      case pb::Letter::kDestroy:
        return residents_->destroy(letter.destroy());
      case pb::Letter::kDeadlock:
        return access_->note_deadlock(letter.deadlock());
      case pb::Letter::kRoster:
        return access_->set_roster(letter.roster());
      case pb::Letter::kHostGone:
        return lose_host(letter.host_gone());
      case pb::Letter::kDropObject:
        return access_->site().objects().drop(letter.drop_object());
      case pb::Letter::kPython:
        return access_->tell_python(from, std::move(parcel));
      case pb::Letter::kMetric:
        return service_ ? service_->keep_metric(letter.metric()) : void();
      case pb::Letter::kReadObject:
      case pb::Letter::kRescueObject:
      case pb::Letter::kTakeStock:
      case pb::Letter::kDetach:
        return run_errand(from, std::move(letter));
      default:
        return directory_ ? directory().take(from, std::move(parcel)) : void();
    }
  }

  void take_answer(pb::Answer& answer, Holds holds) {
    if (const auto question = questions_.extract(answer.question())) {
      Cargo cargo{{}, std::move(holds)};
      cargo.payload.set_bytes(std::move(*answer.mutable_bytes()));
      question.mapped().second->set(answer.has_error() ? Failure(as_error(answer.error()))
                                                       : Result<Cargo>(std::move(cargo)));
    }
  }

  /// A failure goes to the parent, unless that has another way to hear of it.
  void take_news(const pb::ActorNews& news) {
    // Taken first, as a spawner that hears of the failure may let go of it at once.
    const std::shared_ptr<Callee> callee =
        news.has_parent() ? access_->find_callee(news.actor()) : nullptr;
    const std::optional<Error> end = calls_->take_news(news);
    if (!end || !news.has_parent() ||
        (callee && (callee->monitored || (callee->awaited && !news.started())))) {
      return;
    }
    if (news.parent() != 0) {
      residents_->add(
          news.parent(),
          ChildFailure{actor_address(news.actor(), calls_->label_of(news.actor())), *end});
    } else {
      std::erase_if(unheard_,
                    [](const auto& failure) { return failure.first && failure.first->heard; });
      unheard_.emplace_back(callee, *end);
    }
  }

  void lose_host(HostId host) {
    gone_.insert(host);
    peers_->remove(host);
    calls_->lose_host(host);
    access_->tell_python(host, std::nullopt);
    std::erase_if(questions_, [host](const auto& question) {
      const auto& [to, slot] = question.second;
      return to == host && (slot->set(fail(Fault::lost, "the process that had it has gone")), true);
    });
  }

  /// For the letters whose answers may block.
  void run_errand(HostId from, pb::Letter letter) {
    const auto errand = [host = access_, from, letter = std::move(letter)]() -> Result<> {
      Result<std::string> result;

      if (Parcel stock; letter.has_take_stock()) {
        *stock.letter.mutable_stock() = TRY(host->site().objects().list());
        host->tell(std::move(stock));
        return {};
      }
      if (letter.has_rescue_object()) {
        result = host->copy_here(letter.rescue_object()).map([] { return std::string(); });
      } else if (letter.has_detach()) {
        result = host->site().detach(letter.detach()).map([] { return std::string(); });
      } else if (const auto view = host->site()
                                       .objects()
                                       .get(letter.read_object().object())
                                       .value_or(std::nullopt);
                 view && letter.read_object().offset() < view->bytes().size()) {
        result = std::string(view->bytes().substr(letter.read_object().offset(), relayed_piece));
      } else {
        result = fail(Fault::lost, "its node no longer has it");
      }
      host->hand_in({HostRequest::Send{from, answer_to(letter.question(), result), nullptr}});
      return {};
    };
    residents_->add(0, HostRequest::Task{0, {}, errand});
  }

  // ---- The main host

  Directory::Outputs directory_outputs(const Post& post) {
    return {post, std::bind_front(&ServiceLink::wish, service_.get()),
            std::bind_front(&ServiceLink::notify, service_.get()),
            [this](ActorId actor, const std::string& state) {
              service_->store(state, [this, actor] {
                directory().note_stored(actor);
                settle();
              });
            }};
  }

  void report(bool last_activity = false) {
    if (last_activity || service_->wants_activity()) {
      pb::Activity activity = access_->python_activity();
      directory_->add_actors_to(activity);
      service_->keep_activity(std::move(activity));
    }
    service_->report(directory_->totals(), access_->python_actors(), access_->roster().size());
  }

  void go_on_finishing(const Finishing& finishing) {
    using enum Finishing::Stage;
    const bool overdue = now() > finishing.until;
    if (finishing.stage == sending) {
      if (!overdue && calls_->has_one_way_messages()) {
        return;
      }
      if (directory_) {
        finish_ = Finishing{finishing.slot, now() + finish_limit, stopping};
        directory().end_all();
        settle();
      } else {
        finish_.reset();
        finishing.slot->set({});
      }
    } else if (finishing.stage == reporting || overdue || !directory_->has_residents()) {
      // This runs after each letter, and the activity lists every actor, so it is made only once.
      finish_->stage = reporting;
      report(finishing.stage == stopping);
      if (service_->all_reported()) {
        const auto failure = std::ranges::find_if(
            unheard_, [](const auto& one) { return !one.first || !one.first->heard; });
        finish_.reset();
        finishing.slot->set(failure == unheard_.end() ? Result<Cargo>() : Failure(failure->second));
      }
    }
  }

  // ---- Time

  void look_within(Duration delay) {
    if (const Instant time = now() + delay; time < next_look_) {
      next_look_ = time;
      after(delay, [this, time] {
        next_look_ = next_look_ == time ? Instant::max() : next_look_;
        look_interval_ =
            residents_->look() ? quickest_look : std::min(slowest_look, 2 * look_interval_);
        peers_->flush(true);
        settle();
      });
    }
  }

  void tick() {
    after(host_tick, [this] {
      peers_->tick();
      calls_->tick(now());
      residents_->tick();
      if (directory_) {
        directory().tick();
        report();
      }
      settle();
      tick();
    });
  }

  HostSetup setup_;
  std::uint64_t seed_;
  std::shared_ptr<HostAccess> access_;
  std::unique_ptr<Peers> peers_;
  std::unique_ptr<Calls> calls_;
  std::unique_ptr<Residents> residents_;
  /// These two only in the main host.
  std::unique_ptr<ServiceLink> service_;
  std::unique_ptr<Directory> directory_;
  bool begun_ = false;

  /// Letters to read, each with its sender.
  std::deque<std::pair<HostId, Parcel>> inbox_;
  std::map<std::uint64_t, std::pair<HostId, std::shared_ptr<Slot>>> questions_;
  std::list<HostRequest::Task> timers_;
  std::set<HostId> gone_;
  /// The failures of the driver's own actors, each of which fails the run unless the driver hears
  /// of it.
  std::vector<std::pair<std::shared_ptr<Callee>, Error>> unheard_;
  std::optional<Finishing> finish_;

  Instant next_look_ = Instant::max();
  Duration look_interval_ = quickest_look;
};

}  // namespace

std::shared_ptr<HostAccess> spawn_actor_host(Services& services, HostSetup setup) {
  std::shared_ptr<HostAccess> access;
  services.system.spawn<HostActor>(services, std::move(setup), &access);
  return access;
}

void register_actor_host(Registry& registry) {
  add_actor_type<HostActor, NoParams>(registry, actor_host_type);
}

}  // namespace troupe
