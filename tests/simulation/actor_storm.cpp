#include "tests/simulation/actor_storm.hpp"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/wrappers.pb.h>

#include <troupe/actor.hpp>

#include <sstream>

#include "tests/simulation/world/actor_run.hpp"

namespace troupe::simulation {
namespace {

/// An entry is "WRITER NUMBER OBJECT". It is sent as text to run once, and as bytes to be repeated.
using Text = google::protobuf::StringValue;
using Bytes = google::protobuf::BytesValue;
using Entries = google::protobuf::ListValue;
using Keeps = Interface<Once<Text, Text>, Repeatable<Bytes, Text>, Repeatable<NoParams, Entries>>;

constexpr Duration no_deadline = 24h * 365;
constexpr std::uint32_t actor_workers = 3;

/// What the actors of one storm have really done.
struct Witness {
  Commons commons;
  Referee referee;
  World* world = nullptr;
  bool writing = true;
  unsigned writers = 0;
  std::set<std::string> handled;
  /// By the ledger's address.
  std::map<std::string, std::vector<std::string>> answered;
  /// The machine of each child that has not been destroyed.
  std::multiset<Machine*> children;

  [[nodiscard]] std::ptrdiff_t living_children() const {
    return std::ranges::count_if(children, [](const Machine* machine) { return !machine->dead(); });
  }

  void expect_object(Context& context, const std::string& id) {
    if (!id.empty() && !context.get(id)) {
      referee.broken("an object lives while it is referred to", id);
    }
  }
};

Witness* witness = nullptr;

struct Ledger {
  Entries entries;
  Context& context;

  explicit Ledger(Context& its_context) : context(its_context) {}

  Text handle(const Text& entry) {
    if (!witness->handled.insert(entry.value()).second) {
      witness->referee.broken("a message runs at most once", entry.value());
    }
    return add(entry.value());
  }
  Text handle(const Bytes& entry) { return add(entry.value()); }
  Entries handle(const NoParams& /*request*/) const { return entries; }

  /// Only the last entry keeps its object, and the reply takes over the one before.
  Text add(const std::string& entry) {
    Text reply;
    if (!entries.values().empty()) {
      std::string& last = *entries.mutable_values()->rbegin()->mutable_string_value();
      reply.set_value(last.substr(last.rfind(' ') + 1));
      last.erase(last.rfind(' '));
    }
    witness->expect_object(context, reply.value());
    witness->expect_object(context, entry.substr(entry.rfind(' ') + 1));
    entries.add_values()->set_string_value(entry);
    return reply;
  }

  Entries save() const { return entries; }
  void restore(const Entries& saved) {
    entries = saved;
    ++witness->referee.recoveries["an actor restarts from its saved state"];
  }
};

struct Child {
  Machine* machine;

  explicit Child(Context& context)
      : machine(witness->commons.hosts.at(std::stoull(context.folder())).first) {
    witness->children.insert(machine);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { witness->children.extract(machine); }
};

/// Sends numbered entries to one ledger, in all three ways, without waiting for replies.
class Writer {
public:
  Writer(const Text& ledger, Context& context)
      : context_(context),
        ledger_(context.actor<Keeps>(ledger.value()).value()),
        own_number_(++witness->writers) {
    // Taking its address lets it outlive its handle, so that only its parent's end can end it.
    std::ignore =
        context.spawn_async<Interface<>>("child", NoParams(), {.max_restarts = 1000}).address();
    write();
  }

private:
  void write() {
    World& world = *witness->world;
    for (auto burst = 1 + world.pick(3); burst > 0; --burst) {
      const std::string name = fmt::format("{} {}", own_number_, ++written_);
      const std::string entry =
          name + ' ' + (world.pick(2) == 0 ? context_.put(name).value().id() : "");
      Text text;
      Bytes bytes;
      text.set_value(entry);
      bytes.set_value(entry);
      if (world.pick(4) == 0) {
        witness->referee.recoveries["a sender hears of a lost one-way message"] +=
            ledger_.send(text, no_deadline) ? 0 : 1;
      } else {
        (world.pick(2) == 0 ? ledger_.request(text, no_deadline)
                            : ledger_.request(bytes, no_deadline))
            .then([this, name](const Result<Text>& reply) { take(name, reply); });
      }
    }
    context_.after(world.up_to(600ms), [this] { witness->writing ? write() : void(); });
  }

  void take(const std::string& name, const Result<Text>& reply) {
    if (reply) {
      witness->answered[ledger_.address()].push_back(name);
      witness->expect_object(context_, reply->value());
    } else {
      ++witness->referee.recoveries["a request fails, as its actor has restarted"];
    }
  }

  Context& context_;
  ActorRef<Keeps> ledger_;
  unsigned own_number_;
  unsigned written_ = 0;
};

const Registry& actor_parts() {
  static const Registry registry = [] {
    Registry parts;
    add_actor<Ledger, Keeps>(parts, "ledger");
    add_actor<Writer, Interface<>, Text>(parts, "writer");
    add_actor<Child, Interface<>>(parts, "child");
    return parts;
  }();
  return registry;
}

class ActorStorm {
public:
  explicit ActorStorm(std::uint64_t seed)
      : world_(actor_parts(), seed, seed % 3 == 0 ? 0 : 0.02),
        run_(world_, seen_.commons, actor_workers) {
    witness = &seen_;
    seen_.world = &world_;
    seen_.commons.unreachable_every = 1 + world_.pick(6);
  }

  StormReport run() {
    world_.run_until([] { return false; }, 100ms);
    const SpawnOptions hardy{.max_restarts = 1000, .start_afresh = true};
    std::vector<ActorRef<Keeps>> ledgers;
    std::vector<ActorRef<Interface<>>> writers;
    for (Text address; writers.size() < 3;) {
      if (writers.size() != 1) {
        ledgers.push_back(
            run_.pool().spawn_async<Keeps>("ledger", NoParams(), {.max_restarts = 1000}));
        address.set_value(ledgers.back().address());
      }
      writers.push_back(run_.pool().spawn_async<Interface<>>("writer", address, hardy));
    }
    for (auto faults = 2 + world_.pick(6); faults > 0; --faults) {
      world_.run_until([] { return false; }, world_.up_to(2s));
      strike();
    }
    world_.run_until([] { return false; }, 7s);
    seen_.writing = false;
    std::ranges::for_each(ledgers, [this](const auto& ledger) { audit(ledger); });

    expect("no actor is orphaned", [&] { return seen_.living_children() == 3; });
    std::ranges::for_each(writers, &ActorRef<Interface<>>::kill);
    expect("no actor is orphaned", [&] { return seen_.living_children() == 0; });
    std::ranges::for_each(ledgers, &ActorRef<Keeps>::kill);
    ledgers.clear();
    HostAccess::unpin_all();
    expect("no object is leaked", [&] { return seen_.commons.objects.empty(); });
    return {seen_.referee.verdict(), seen_.referee.recoveries, story_, world_.counts().steps};
  }

private:
  void strike() {
    const auto slot = static_cast<std::uint32_t>(world_.pick(actor_workers));
    Machine& victim = run_.worker(slot);
    const Instant until = world_.now() + world_.up_to(world_.pick(4) == 0 ? 7s : 1s);
    const std::uint64_t kind = world_.pick(5);
    story_ += fmt::format(
        "{:8.3f} the worker in slot {} {}\n", to_seconds(world_.now().time_since_epoch()), slot,
        std::array{"freezes", "is cut off", "is killed"}[std::min<std::size_t>(kind, 2)]);
    if (kind == 0) {
      victim.freeze_until(until);
    } else if (kind == 1) {
      victim.wire().mute_until = victim.wire().deaf_until = until;
    } else {
      victim.kill();
    }
  }

  void expect(std::string_view promise, const std::function<bool()>& kept) {
    if (!world_.run_until([&] { return !seen_.referee.verdict().empty() || kept(); }, 1min)) {
      seen_.referee.broken(
          promise, fmt::format("{} children and {} objects are left", seen_.living_children(),
                               seen_.commons.objects.size()));
    }
  }

  void audit(const ActorRef<Keeps>& ledger) {
    const std::vector<std::string> answered = seen_.answered[ledger.address()];
    const Future<Entries> asked = ledger.request(NoParams(), no_deadline);
    expect("every actor answers", [&] { return asked.ready(); });
    const Result<Entries> entries = asked.ready() ? asked.get() : Entries();
    if (!entries) {
      seen_.referee.broken("every actor answers", entries.error().message);
      return;
    }
    std::map<unsigned, unsigned> latest;
    std::set<std::string> kept;
    for (const auto& entry : entries->values()) {
      unsigned writer = 0;
      unsigned number = 0;
      std::istringstream(entry.string_value()) >> writer >> number;
      kept.insert(fmt::format("{} {}", writer, number));
      if (std::exchange(latest[writer], number) >= number) {
        seen_.referee.broken("messages keep their order", entry.string_value());
      }
    }
    for (const std::string& name : answered) {
      if (!kept.contains(name)) {
        seen_.referee.broken("no answered state is lost", name);
      }
    }
    seen_.referee.recoveries["an answered entry is found in its ledger"] += answered.size();
  }

  Witness seen_;
  World world_;
  ActorRun run_;
  std::string story_;
};

}  // namespace

StormReport weather_actor_storm(std::uint64_t seed) { return ActorStorm(seed).run(); }

}  // namespace troupe::simulation
