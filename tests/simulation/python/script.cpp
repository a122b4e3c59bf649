#include "actors/base/text.hpp"
#include "tests/simulation/python/stage.hpp"

namespace troupe::simulation::python {

Script::Script(Stage& stage, Site& site) : Process(stage, site, guest_bit + 1) {
  send({.op = Op::hello, .c = python_protocol});
}

void Script::take(const Frame& frame) {
  if (frame.op == Op::answer) {
    last_id_ = Json::parse(frame.body).at("number").get<RefId>() << ref_counter_bits;
    act();
  } else if (frame.op == Op::item) {
    if (frame.c != items_[frame.a]++ || text_in(frame.body) != std::to_string(frame.c)) {
      stage_.referee.broken("each result is the right one", "an item has come out of turn");
    }
    drop(frame.b);
  }
}

void Script::act() {
  if (!acting_) {
    return;
  }
  const std::uint64_t choice = stage_.pick(16);
  if (choice < 5) {
    add_tasks();
  } else if (choice < 11) {
    actors_.size() < 2 ? add_actor() : add_calls();
  } else if (choice == 11) {
    values_.push_back(put(stage_.pick(2) == 0));
  } else if (choice == 12) {
    change_group();
  } else if (choice == 13) {
    cancel_one();
  } else if (choice == 14 && !values_.empty()) {
    fetch(values_[stage_.pick(values_.size())]);
  } else if (!actors_.empty() && stage_.pick(2) == 0) {
    const bool may_restart = stage_.pick(2) == 0;
    stage_.note(may_restart ? "the script kills an actor" : "the script lets go of an actor");
    if (may_restart) {
      ask({{"topic", "kill"}, {"id", actors_.back()}, {"may_restart", true}});
    } else {
      drop(actors_.back());
      actors_.pop_back();
    }
  }
  for (; values_.size() > 6; values_.erase(values_.begin())) {
    drop(values_.front());
  }
  after(stage_.up_to(300ms), [this] { act(); });
}

std::vector<RefId> Script::choose_arguments() {
  std::vector<RefId> arguments(values_.empty() ? 0 : stage_.pick(3));
  std::ranges::generate(arguments, [this] { return values_[stage_.pick(values_.size())]; });
  return arguments;
}

nlohmann::json Script::placement() {
  Json options{{"spread", stage_.pick(6) == 0}};
  if (group_ != 0 && stage_.pick(2) == 0) {
    options["group"] = group_;
  }
  return options;
}

void Script::add_tasks() {
  using Act = Job::Act;
  const std::uint64_t kind = stage_.pick(40);
  Job job{.length = stage_.up_to(stage_.pick(3) == 0 ? 2s : 100ms),
          .large = stage_.pick(2) == 0,
          .cpus = 1,
          .retries = std::array{0, 1, 3, 3, -1}.at(stage_.pick(5))};
  Json options = placement();
  std::uint64_t count = 1 + stage_.pick(2);
  if (kind == 0 && !site_.amounts.contains("CPU")) {
    job.act = Act::kill_node;
    count = 1;
  } else if (kind < 4) {
    // Enough quick ones that workers are sent some ahead of time.
    count = 30;
    job.large = false;
  } else if (kind < 10) {
    job.act = Act::nest;
    options.erase("group");
  } else if (kind < 14) {
    job.act = Act::generate;
  } else if (kind < 24) {
    job.gpus = stage_.pick(2) == 0 ? 1 : 0.5;
    options["max_calls"] = 1;
  }
  const RefId definition = define(job, options);
  for (const bool quick = count > 2; count > 0; --count) {
    job.length = quick ? (stage_.pick(20) == 0 ? 50ms : 0ms) : job.length;
    await(submit(definition, job, quick ? std::vector<RefId>() : choose_arguments()));
  }
  drop(definition);
}

void Script::add_actor() {
  const Job job{.act = Job::Act::construct,
                .length = stage_.up_to(50ms),
                .cpus = static_cast<double>(stage_.pick(2)),
                .retries = std::array{0, 2, 2, -1, -1, -1, -1, -1}.at(stage_.pick(8)),
                .keeps_state = stage_.pick(3) > 0,
                .has_child = stage_.pick(3) == 0};
  const RefId definition = define(job, {{"actor", Json::object()}});
  actors_.push_back(
      submit(definition, job, stage_.pick(3) == 0 ? choose_arguments() : std::vector<RefId>()));
  drop(definition);
}

void Script::add_calls() {
  const RefId actor = actors_[stage_.pick(actors_.size())];
  Job job{
      .act = Job::Act::call, .retries = std::array{0, 1, -1}.at(stage_.pick(3)), .actor = actor};
  const RefId definition = define(job, {{"method_of", actor}}, actor);
  for (auto count = 1 + stage_.pick(4); count > 0; --count) {
    job.length = stage_.up_to(150ms);
    job.large = stage_.pick(3) == 0;
    await(submit(definition, job, stage_.pick(3) == 0 ? choose_arguments() : std::vector<RefId>()));
  }
  drop(definition);
}

void Script::change_group() {
  if (group_ != 0) {
    stage_.note("the script removes its placement group");
    has_removed_group_ = true;
    return ask({{"topic", "remove_group"}, {"id", std::exchange(group_, 0)}});
  }
  ask({{"topic", "add_group"},
       {"id", group_ = next_id()},
       {"bundles", Json::array({{{"CPU", 1}, {"GPU", 1}}})},
       {"strategy", "PACK"},
       {"detached", false},
       {"record", "80054e2e"}});
}

void Script::cancel_one() {
  if (!unresolved_.empty()) {
    const RefId id = *std::next(unresolved_.begin(),
                                static_cast<std::ptrdiff_t>(stage_.pick(unresolved_.size())));
    ask({{"topic", "cancel"}, {"id", id}, {"force", stage_.pick(2) == 0}, {"recursive", true}});
    has_cancelled_ = true;
  }
}

void Script::await(RefId id) {
  unresolved_.insert(id);
  // Others may take it as an argument before it has come.
  if (stage_.pick(3) == 0 && (!stage_.jobs.contains(id) || stage_.jobs.at(id).large)) {
    send({Op::hold, id});
    values_.push_back(id);
  }
  // Fetching a large value copies it, and then it could not be lost.
  const bool fetches = !stage_.jobs.contains(id) || stage_.jobs.at(id).answered;
  get(
      id,
      [this, id](const std::string& record) {
        check(id, record);
        unresolved_.erase(id);
        drop(id);
      },
      fetches);
}

void Script::fetch(RefId id) {
  send({Op::hold, id});
  await(id);
}

void Script::check(RefId id, const std::string& record) {
  const Raised raised = header_of(record).raised;
  const std::string_view text = text_in(record);
  const auto found = stage_.jobs.find(id);
  Recoveries& recoveries = stage_.referee.recoveries;
  if (raised == Raised::nothing && text != std::to_string(id)) {
    stage_.referee.broken("each result is the right one", text);
  } else if (raised == Raised::nothing && found != stage_.jobs.end()) {
    Job& job = found->second;
    if (!std::exchange(job.answered, true) && job.act == Job::Act::call) {
      stage_.answered[job.actor].push_back(id);
    }
    if (job.act == Job::Act::generate && items_[id] != generated_items) {
      stage_.referee.broken("each result is the right one", "a generator lacks items");
    }
  } else if (raised == Raised::cancelled && has_cancelled_) {
    ++recoveries["a task is cancelled"];
  } else if (raised == Raised::object_lost && text.starts_with("a value has been lost")) {
    ++recoveries[contains(text, "later call")
                     ? "a call is not repeated, as a later one waits for it"
                     : "a lost value cannot be rebuilt, and says so"];
  } else if (raised == Raised::actor_died) {
    ++recoveries["a call fails, as its actor has restarted or ended"];
  } else if (raised == Raised::worker_crashed) {
    recoveries["a task that keeps losing its node fails"] +=
        contains(text, "5 times in a row") ? 1 : 0;
    // The error may be that of an argument.
    const bool is_spent = std::ranges::any_of(stage_.jobs, [&](const auto& entry) {
      const Job& job = entry.second;
      return (entry.first == id || (entry.first < id && found->second.has_arguments)) &&
             job.attempts >= (job.retries < 0 ? 5 : job.retries + 1);
    });
    if (!is_spent) {
      stage_.referee.broken("a start that fails costs a task nothing", text);
    }
  } else if (raised != Raised::nothing && !(has_removed_group_ && contains(text, "been removed"))) {
    stage_.referee.broken("no task fails without cause", text);
  }
}

void Script::wind_down() {
  acting_ = false;
  // What waits outside a group may need the resources that are reserved for it.
  if (group_ != 0) {
    change_group();
  }
  if (!actors_.empty()) {
    add_calls();
  }
  std::ranges::for_each(std::vector(values_), [this](RefId id) { fetch(id); });
}

void Script::let_go() {
  for (std::vector<RefId>* ids : {&values_, &actors_}) {
    std::ranges::for_each(std::exchange(*ids, {}), [this](RefId id) { drop(id); });
  }
}

void Script::say_farewell() {
  ask({{"topic", "farewell"}, {"failure", ""}}, [this] { die(pb::PythonExit::OTHER); });
}

}  // namespace troupe::simulation::python
