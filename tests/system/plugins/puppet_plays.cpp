#include <unistd.h>

#include <fstream>
#include <thread>

#include "puppet.hpp"

namespace puppet {
namespace {

using namespace troupe;  // NOLINT(google-build-using-namespace)

constexpr double mebibyte = 1 << 20;

/// Each public function is a play. The tests know what each line must be.
class Stage {
public:
  explicit Stage(ActorPool& pool) : pool_(pool) {}

  Lines lines;

  void messages() {
    const Ref a = spawn("a");
    const Ref b = spawn("b");
    say("relayed", a, order("call", "b", order("echo", "hello")));
    say("circle", a, order("call", "b", order("call", "a", order("echo"))));
    say("self", a, order("call", "a", order("echo")));
    say("taken", pool_.spawn<Obeys>("puppet", NoParams(), {.name = "a"}));
    say("nameless", pool_.find<Obeys>("c"));
    say("no address", pool_.actor<Obeys>("a"));
    using Misfit = Interface<Once<Order, Lines>>;
    say("misfit", pool_.actor<Misfit>(a.address()).value().request(Order()).get());
    say("misfit spawn", pool_.spawn<Misfit>("puppet"));

    const Future<Said> promised = a.request(Promise());
    for (const auto& [text, delay] : {std::pair("cancelled", 0.01), {"2", 0.1}, {"1", 0.02}}) {
      Order timer = order("timer", text, order("remember", text));
      timer.set_number(delay);
      a.send(timer).value();
    }
    Order release = order("timer", "", order("release"));
    release.set_number(0.3);
    a.send(release).value();
    say("timers", promised.get());
    const Future<Said> dropped = b.request(Promise());
    b.send(order("break_promises")).value();
    say("dropped", dropped.get());
    say("report", a, order("report", "score", 7));
  }

  void futures() {
    const Ref a = spawn("a");
    const Ref b = spawn("b");
    const Future<Said> instant = a.request(order("echo", "instant"));
    const Future<Said> held = a.request(order("await", "go"));
    say("instant", instant.get());
    const Future<Said> cancelled = a.request(order("remember", "cancelled"));
    cancelled.cancel();
    say("cancelled", cancelled.get());
    const Future<Said> chained =
        b.request(order("echo", "one")).then([&](const Result<Said>& first) {
          return b.request(order("echo", first.value().text() + " two"));
        });
    note("first ready", std::to_string(wait_any(std::vector{held, chained}).value()));
    say("chained", chained.get());
    note("held", held.ready() ? "ready" : "not ready");

    int sent = 0;
    Result<> room;
    while ((room = a.send(order("echo"), 200ms))) {
      ++sent;
    }
    say("full", room);
    note("sent", std::to_string(sent / 100 * 100));
    std::ofstream(pool_.folder() / "go").put('.');
    say("never ran", a, order("recall"));

    // The second item ends only once the first has been taken.
    const std::vector items{question(order("echo", "1")), question(order("await", "taken"))};
    say("streamed", pool_.map_each(std::vector{a, b}, items, [&](const Result<Said>& reply) {
      reply.value();
      std::ofstream(pool_.folder() / "taken").put('.');
    }));
  }

  void supervision() {
    const Ref guardian = spawn("guardian", {}, "guardian");
    say("family", guardian, order("spawn", "child", order("spawn", "grandchild", order("echo"))));
    const Ref child = pool_.find<Obeys>("child").value();
    pool_.find<Obeys>("grandchild").value().send(order("throw", "root cause")).value();
    say("monitor", child.ended().get());
    while (ask(guardian, order("recall")).empty()) {
    }
    say("guardian", guardian, order("recall"));

    say("again", guardian, order("spawn", "child", order("farewell", "the child says goodbye")));
    const Ref second = pool_.find<Obeys>("child").value();
    const Future<Said> busy = guardian.request(order("await", "never"));
    await("never.awaited");
    guardian.kill();
    say("killed", busy.get());
    say("child's end", second.ended().get());
    say("dead child", second, order("echo"));

    const Ref quitter = spawn("quitter");
    say("stop", quitter, order("stop"));
    say("stopped", quitter, order("echo"));
  }

  void unheard() {
    const Ref a = spawn("a");
    a.send(order("throw", "nobody listens")).value();
  }

  void crashes() {
    const Ref guilty =
        spawn("guilty", {.max_restarts = 1, .worker = 0, .restart_window = 1ms}, "saving");
    const Ref innocent = spawn("innocent", {.max_restarts = 1, .worker = 0}, "saving");
    const Ref unsaved = spawn("unsaved", {.worker = 0});
    const Ref fresh = spawn("fresh", {.worker = 0, .start_afresh = true});
    const Ref rare = spawn("rare", {.worker = 0, .snapshot_every = 1h}, "saving");
    const Ref apart = spawn("apart", {.worker = 1});
    for (const Ref& one : {unsaved, fresh, rare, innocent}) {
      ask(one, order("remember", std::string(std::size_t{6} << 20, 'm')));
    }
    note("backtrace", guilty.request(order("crash")).get().error().text());
    say("second crash", guilty, order("crash"));
    say("third crash", guilty, order("crash"));
    for (const auto& [name, one] : std::map<std::string, Ref>{{"innocent", innocent},
                                                              {"unsaved", unsaved},
                                                              {"fresh", fresh},
                                                              {"rare", rare},
                                                              {"guilty", guilty}}) {
      say(name, one.request(question(order("recall"))).get());
    }
    note("spread", ask(innocent, order("pid")) != ask(apart, order("pid")) ? "yes" : "no");
    note("apart", std::to_string(apart.restarts()));
  }

  void exits() { say("exit", spawn("a"), order("exit")); }
  void shell() {
    say("status", spawn("a"), order("shell", "sleep 1000 >/dev/null 2>&1 & echo from the shell"));
  }

  /// Holds, so that a test can look at the actor or move it.
  void holds() {
    const Ref a = spawn("a", {.max_restarts = 1}, "saving");
    ask(a, order("remember", "kept"));
    std::ofstream(pool_.folder() / "where") << ask(a, order("variable", "TROUPE_NODE")) << '\n';
    const Future<Said> held = a.request(question(order("await", "go")), 1h);
    const Future<Said> queued = a.request(question(order("recall")), 1h);
    say("recalled", queued.get());
    note("restarts", std::to_string(a.restarts()));
  }

  void objects() {
    const Ref a = spawn("a", {.worker = 0}, "saving");
    const Ref b = spawn("b", {.worker = 1});
    {
      const Object made = pool_.object(ask(a, order("put", "o", 40 * mebibyte))).value();
      say("shared", b, order("get", made.id()));
      const Object outer = pool_.put(made.id()).value();
      ask(a, order("remember", outer.id()));
    }
    note("large request", digest(ask(b, order("echo", std::string(std::size_t{30} << 20, 'r')))));
    note("large reply", digest(ask(a, order("call", "b", order("fill", "", 30 * mebibyte)))));
    const View outer = pool_.get(ask(a, order("recall"))).value();
    say("nested", b, order("get", std::string(outer.bytes())));
    say("no id", pool_.get("o"));
    const std::string empty = ask(b, order("put", "e", 0));
    note("empty", std::to_string(pool_.get(empty).value().bytes().size()));
  }

  /// Far more than the store holds, unless each is freed.
  void churns() {
    const Ref a = spawn("a", {.worker = 0});
    const Ref b = spawn("b", {.worker = 1});
    for (int i = 0; i < 100; ++i) {
      const Object made = pool_.object(ask(a, order("put", "c", 2 * mebibyte))).value();
      note("last", ask(b, order("get", made.id())));
    }
    std::vector<Object> kept;
    Result<Object> next = pool_.put("");
    for (; next; next = pool_.put(std::string(std::size_t{4} << 20, 'k'))) {
      kept.push_back(*next);
    }
    say("full", next);
    say("spilled", b, order("get", kept.at(1).id()));
    note("kept", kept.size() > 10 ? "more than fit in memory" : "few");
  }

  void crowd() {
    std::vector<Ref> actors;
    while (actors.size() < 100'000) {
      actors.push_back(pool_.spawn_async<Obeys>("puppet"));
    }
    int answered = 0;
    // Under the sanitizers, starting them all takes longer than the default deadline.
    for (const Result<Said>& reply : broadcast(actors, order("echo"), 10min)) {
      if (!reply) {
        say("first failure", reply);
        break;
      }
      ++answered;
    }
    note("answered", std::to_string(answered));
  }

  void loses_an_object() {
    const Ref a =
        spawn("a", {.start_afresh = true, .resources = {{.cpus = 0.1, .labels = {{"node", "b"}}}}});
    const Object made = pool_.object(ask(a, order("put", "l", mebibyte))).value();
    const Future<> ended = a.ended();
    std::ofstream(pool_.folder() / "made").put('\n');
    say("maker", ended.get());
    say("lost", made.get());
  }

  void saves_an_object() {
    const Ref keeper =
        pool_.spawn<Obeys>("saving", NoParams(), {.resources = {{.cpus = 0.1}}}).value();
    const std::string id = ask(keeper, order("put", "s", mebibyte));
    ask(keeper, order("remember", id));
    std::ofstream(pool_.folder() / "made") << ask(keeper, order("variable", "TROUPE_NODE")) << '\n';
    await("go");
    say("kept", keeper.request(question(order("get", id))).get());
  }

  void saves_much() {
    const Ref keeper =
        pool_.spawn<Obeys>("saving", NoParams(), {.resources = {{.cpus = 0.1}}}).value();
    for (int part = 0; part < 3; ++part) {
      ask(keeper, order("remember", std::string(std::size_t{2} << 20, 'c')));
    }
    std::ofstream(pool_.folder() / "made") << ask(keeper, order("variable", "TROUPE_NODE")) << '\n';
    await("go");
    say("kept", keeper.request(question(order("recall"))).get());
  }

  void crashes_once() { say("crash", spawn("a"), order("crash")); }

  void own_processes() {
    const Ref shared = spawn("shared");
    const Ref own =
        spawn("own", {.max_restarts = 0, .resources = {{.cpus = 0.1, .memory = 200 << 20}}});
    note("own", ask(own, order("pid")) != ask(shared, order("pid")) ? "yes" : "no");
    say("greedy", own, order("shell", "head -c 900000000 /dev/zero | sort; sleep 50"));
    const Ref stuck = spawn("stuck", {.resources = {{.cpus = 0.1}}});
    const std::string pid = ask(stuck, order("pid"));
    const Future<Said> asleep = stuck.request(order("sleep", "", 1000));
    stuck.kill();
    say("killed", asleep.get());
    while (std::filesystem::exists("/proc/" + pid)) {
      std::this_thread::sleep_for(5ms);
    }
    say("too much", pool_.spawn<Obeys>("puppet", NoParams(), {.resources = {{.cpus = 5000}}}));
    say("odd", pool_.spawn<Obeys>("puppet", NoParams(), {.resources = {{.gpus = 1.5}}}));
  }

  void placement() {
    const auto where = [](const Ref& actor) {
      return ask(actor, order("variable", "TROUPE_NODE"));
    };
    const auto member = [this](const char* group, Packing packing) {
      return spawn("", {.resources = {{.cpus = 0.1}}, .group = group, .packing = packing});
    };
    const std::array apart{member("x", Packing::apart), member("x", Packing::apart)};
    const std::array together{member("y", Packing::together), member("y", Packing::together)};
    note("apart", where(apart[0]) != where(apart[1]) ? "yes" : "no");
    note("together", where(together[0]) == where(together[1]) ? "yes" : "no");
    note("labelled", where(spawn("", {.resources = {{.cpus = 0.1, .labels = {{"disk", "ssd"}}}}})));

    const Order devices = order("variable", "CUDA_VISIBLE_DEVICES");
    std::vector<Ref> actors;
    for (const double gpus : {1.0, 0.5, 0.5}) {
      actors.push_back(spawn("", {.resources = {{.cpus = 0.1, .gpus = gpus}}}));
    }
    actors.push_back(spawn(""));
    std::string seen;
    for (const Ref& actor : actors) {
      seen += "[" + ask(actor, devices) + "]";
    }
    note("devices", seen);
    say("no such node",
        pool_.spawn<Obeys>("puppet", NoParams(), {.resources = {{.labels = {{"disk", "tape"}}}}}));
  }

private:
  Ref spawn(const std::string& name, SpawnOptions options = {},
            const std::string& type = "puppet") {
    options.name = name;
    return pool_.spawn<Obeys>(type, NoParams(), options).value();
  }

  static std::string ask(const Ref& actor, const Order& given) {
    return actor.request(given).get().value().text();
  }

  void await(const std::string& file) const {
    while (!std::filesystem::exists(pool_.folder() / file)) {
      std::this_thread::sleep_for(5ms);
    }
  }

  void note(const std::string& key, const std::string& text) {
    (*lines.mutable_said())[key] = text;
  }
  void say(const std::string& key, const Ref& actor, const Order& given) {
    say(key, actor.request(given).get());
  }
  void say(const std::string& key, const Result<Said>& reply) {
    note(key, reply ? reply->text() : reply.error().message);
  }

  template <class T>
  void say(const std::string& key, const Result<T>& result) {
    note(key, result ? "no error" : result.error().message);
  }

  ActorPool& pool_;
};

struct Director {
  Play play;

  explicit Director(Play given) : play(std::move(given)) {}

  Result<Lines> run(ActorPool& pool) const {
    TROUPE_TRY(pool.wait_for_workers(2));
    const std::map<std::string, void (Stage::*)()> plays{
        {"messages", &Stage::messages},
        {"futures", &Stage::futures},
        {"saves_much", &Stage::saves_much},
        {"crashes_once", &Stage::crashes_once},
        {"supervision", &Stage::supervision},
        {"unheard", &Stage::unheard},
        {"crashes", &Stage::crashes},
        {"exits", &Stage::exits},
        {"shell", &Stage::shell},
        {"holds", &Stage::holds},
        {"objects", &Stage::objects},
        {"churns", &Stage::churns},
        {"crowd", &Stage::crowd},
        {"loses_an_object", &Stage::loses_an_object},
        {"saves_an_object", &Stage::saves_an_object},
        {"own_processes", &Stage::own_processes},
        {"placement", &Stage::placement}};
    Stage stage(pool);
    (stage.*plays.at(play.name()))();
    return stage.lines;
  }
};

}  // namespace

void add_plays(Registry& registry) { add_driver<Director, Play>(registry, "play"); }

}  // namespace puppet
