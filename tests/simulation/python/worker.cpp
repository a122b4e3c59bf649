#include "tests/simulation/python/stage.hpp"

namespace troupe::simulation::python {

// ---- Any process

void Process::hear(std::string_view frames) {
  for_each_frame(frames, [this](const Frame& frame) {
    if (!alive_) {
      return;
    }
    if (frame.op == Op::ready) {
      expected_.erase(frame.a);
      std::vector<std::pair<Then, bool>> getters;
      while (auto getter = getters_.extract(frame.a)) {
        getters.push_back(std::move(getter.mapped()));
      }
      for (const std::string record(frame.body); const auto& [then, fetches] : getters) {
        !fetches || load(frame.a, record) ? then(record) : get(frame.a, then);
      }
    } else if (frame.op == Op::answer && frame.a != 0) {
      questions_.extract(frame.a).mapped()();
    } else {
      take(frame);
    }
  });
}

void Process::die(std::optional<pb::PythonExit::Cause> cause) {
  std::erase_if(site_.workers, [this](const Process* worker) { return worker == this; });
  if (pb::PythonMail::Item item; std::exchange(alive_, false) && cause) {
    item.set_peer(peer_);
    item.mutable_exit()->set_cause(*cause);
    item.mutable_exit()->set_how("has ended");
    site_.tell(std::move(item), {});
  }
}

void Process::send(const Frame& frame) {
  std::string bytes;
  append_frame(bytes, frame);
  // An agent reads whatever has come, which need not be whole frames.
  const std::size_t cut = stage_.pick(8) == 0 ? stage_.pick(bytes.size()) : 0;
  for (const std::string& piece : {bytes.substr(0, cut), bytes.substr(cut)}) {
    if (pb::PythonMail::Item item; alive_ && !piece.empty()) {
      item.set_peer(peer_);
      item.set_frames(piece);
      site_.tell(std::move(item), {});
    }
  }
}

void Process::ask(const Json& question, std::function<void()> then) {
  const std::uint64_t number = then ? ++last_question_ : 0;
  if (then) {
    questions_[number] = std::move(then);
  }
  send({.op = Op::ask, .a = number, .body = question.dump()});
}

void Process::after(Duration delay, std::function<void()> event) {
  stage_.after(delay, [this, event = std::move(event)] { alive_ ? event() : void(); });
}

void Process::drop(RefId id) { send({.op = Op::drop, .body = bytes_of(id)}); }

std::string Process::make_record(RefId label, bool large, const std::vector<RefId>& references) {
  const ObjectId object = large && alive_ ? ++stage_.last_object : 0;
  if (pb::PythonMail::Item item; object != 0) {
    stage_.objects[object] = {site_.node};
    item.set_peer(last_id_ >> ref_counter_bits);
    item.set_stored(object);
    site_.tell(std::move(item), {Hold(new ObjectId(object), [&stage = stage_](const ObjectId* id) {
                 stage.objects.erase(*id);
                 delete id;
               })});
  }
  const std::string text = std::to_string(label);
  std::string record(
      bytes_of(RecordHeader{.references = static_cast<std::uint32_t>(references.size()),
                            .text = static_cast<std::uint32_t>(text.size()),
                            .object = object}));
  for (const RefId reference : references) {
    record += bytes_of(reference);
  }
  return record + text;
}

RefId Process::put(bool large) {
  const RefId id = next_id();
  send({.op = Op::put, .a = id, .body = make_record(id, large)});
  return id;
}

RefId Process::define(const Job& job, Json options, RefId refers_to) {
  options["name"] = "f";
  options["retries"] = job.retries;
  options["amounts"] = Json::object();
  for (const auto& [name, amount] : {std::pair("CPU", job.cpus), std::pair("GPU", job.gpus)}) {
    amount > 0 ? void(options["amounts"][name] = amount) : void();
  }
  const std::string text = options.dump();
  const RefId id = next_id();
  send({Op::define, id, 0, static_cast<std::uint32_t>(text.size()), 0,
        text + make_record(id, false, std::vector(refers_to == 0 ? 0 : 1, refers_to))});
  return id;
}

RefId Process::submit(RefId definition, const Job& job, const std::vector<RefId>& awaited) {
  const RefId id = next_id();
  (stage_.jobs[id] = job).has_arguments = !awaited.empty();
  expected_.insert(id);
  std::string body;
  for (const RefId input : awaited) {
    body += bytes_of(input);
  }
  send({Op::submit, id, definition, job.act == Job::Act::generate ? generates : 1,
        static_cast<std::uint32_t>(awaited.size()), body});
  return id;
}

bool Process::load(RefId id, const std::string& record) {
  const ObjectId object = header_of(record).object;
  const auto copies = stage_.objects.find(object);
  if (copies != stage_.objects.end() && !copies->second.empty()) {
    copies->second.insert(site_.node);
  } else if (object != 0) {
    send({Op::lost, id, object});
    return false;
  }
  return !record.empty();
}

void Process::get(RefId id, const Then& then, bool fetches) {
  if (!expected_.contains(id)) {
    send({.op = Op::watch, .body = bytes_of(id)});
  }
  getters_.emplace(id, std::pair(then, fetches));
}

// ---- A worker

Worker::Worker(Stage& stage, Site& site, std::uint64_t number, const std::string& order)
    : Process(stage, site, number), gpus_(Json::parse(order).at("gpus")) {
  last_id_ = number << ref_counter_bits;
  site.workers.insert(this);
}

void Worker::take(const Frame& frame) {
  if (frame.op == Op::given && frame.c == 0) {
    given_.emplace_back(frame.a, frame.body);
  } else if (frame.op == Op::given && frame.c == 2) {
    saved_ = frame.body;
  } else if (frame.op == Op::run) {
    queue_.push_back({frame.a, std::exchange(given_, {})});
  } else if (frame.op == Op::quit) {
    quits_ = true;
  } else if (frame.op == Op::cancel) {
    const bool withdrawn =
        std::erase_if(queue_, [&](const Call& call) { return call.id == frame.a; }) > 0;
    if (withdrawn || (running_ == frame.a && actor_ == 0 && !has_waited_)) {
      finish(frame.a, error_record(Raised::cancelled, "f was cancelled"));
    }
  }
  // Later, so that it first takes all that has come together.
  if (running_ == 0 && (frame.op == Op::run || frame.op == Op::quit)) {
    after({}, [this] { serve(); });
  }
}

void Worker::serve() {
  if (running_ == 0 && quits_) {
    die(pb::PythonExit::OTHER);
  } else if (running_ == 0 && !queue_.empty()) {
    Call call = std::move(queue_.front());
    queue_.pop_front();
    running_ = call.id;
    prepare(std::move(call));
  }
}

void Worker::give_back_queue() {
  for (; actor_ == 0 && !queue_.empty(); queue_.pop_back()) {
    ++stage_.referee.recoveries["a worker gives back a task that waits behind a slow one"];
    send({Op::given_back, queue_.back().id});
  }
}

void Worker::prepare(Call call) {
  for (; !call.arguments.empty(); call.arguments.pop_back()) {
    const auto& [id, record] = call.arguments.back();
    if (header_of(record).raised != Raised::nothing) {
      return finish(call.id, record);
    }
    if (load(id, record)) {
      continue;
    }
    if (actor_ != 0) {
      return get(id, [this, call](const std::string& rebuilt) {
        Call again = call;
        again.arguments.back().second = rebuilt;
        prepare(std::move(again));
      });
    }
    ++stage_.referee.recoveries["a task goes back until its argument is rebuilt"];
    send({Op::given_back, std::exchange(running_, 0)});
    return serve();
  }
  run(call.id);
}

void Worker::check_order(RefId id, const Job& job) {
  // One that has been answered runs again only to rebuild its result, which comes out of turn.
  if (job.runs == 0 || stage_.jobs.at(actor_).keeps_state) {
    if (std::exchange(latest_[id >> ref_counter_bits], id) >= id) {
      stage_.referee.broken("calls keep their order", fmt::format("{:x}", id));
    }
  }
}

void Worker::check_resources() const {
  // These are multiples of a half, so the order of adding them makes no difference.
  double cpus = 0;
  std::map<std::uint32_t, double> gpus;
  for (const Worker* worker : site_.workers) {
    if (worker->using_ != nullptr) {
      cpus += worker->has_waited_ ? 0 : worker->using_->cpus;
      for (const std::uint32_t gpu : worker->gpus_) {
        gpus[gpu] += worker->using_->gpus;
      }
    }
  }
  const auto is_overused = [this](const auto& gpu) {
    return gpu.second > 1 || gpu.first >= amount_of(site_.amounts, "GPU");
  };
  if (cpus > amount_of(site_.amounts, "CPU") || std::ranges::any_of(gpus, is_overused)) {
    stage_.referee.broken("no resource is granted twice", "on " + site_.node);
  }
}

void Worker::run(RefId id) {
  Job& job = stage_.jobs.at(id);
  if (job.act == Job::Act::call) {
    check_order(id, job);
  } else {
    using_ = &job;
    check_resources();
  }
  if (++job.runs > 1 && job.retries == 0) {
    stage_.referee.broken("a task without retries runs at most once", fmt::format("{:x}", id));
  } else if (job.runs > 1 && job.act != Job::Act::construct) {
    ++stage_.referee.recoveries[job.answered ? "a lost result is rebuilt" : "a task runs again"];
  }
  if (job.length > 4ms) {
    after(4ms, [this, turn = turn_] { turn == turn_ ? give_back_queue() : void(); });
  }
  after(job.length, [this, id, &job, turn = turn_] {
    if (turn != turn_) {
      return;
    }
    switch (job.act) {
      case Job::Act::compute:
        return finish(id, make_record(id, job.large));
      case Job::Act::nest:
        return nest(id);
      case Job::Act::generate:
        return generate(id, 0);
      case Job::Act::construct:
        return construct(id);
      case Job::Act::call:
        return answer(id, job);
      case Job::Act::kill_node:
        return stage_.kill_node(site_.node);
    }
  });
}

void Worker::nest(RefId id) {
  const Job child{.length = stage_.up_to(100ms), .large = true, .cpus = 1, .retries = 3};
  const RefId definition = define(child);
  const RefId result = submit(definition, child);
  drop(definition);
  has_waited_ = true;
  give_back_queue();
  send({.op = Op::blocked, .c = 1});
  get(result, [this, id, result](const std::string& /*record*/) {
    send({.op = Op::blocked, .c = 0});
    finish(id, make_record(id, false, {result}));
    drop(result);
  });
}

void Worker::generate(RefId id, std::uint32_t index) {
  if (index == generated_items) {
    return finish(id, make_record(id, false));
  }
  send({Op::yield, id, next_id(), index, 0, make_record(index, index == 1)});
  after(stage_.up_to(100ms),
        [this, id, index, turn = turn_] { turn == turn_ ? generate(id, index + 1) : void(); });
}

void Worker::construct(RefId id) {
  actor_ = id;
  const Job& job = stage_.jobs.at(id);
  if (job.has_child) {
    const Job child{.act = Job::Act::construct, .retries = -1};
    const RefId definition = define(child, {{"actor", Json::object()}});
    submit(definition, child);
    drop(definition);
  }
  if (saved_) {
    entries_ = stage_.states.at(std::stoull(std::string(text_in(*saved_))));
    ++stage_.referee.recoveries["an actor restarts from its saved state"];
  }
  for (const RefId call : job.keeps_state ? stage_.answered[id] : std::vector<RefId>()) {
    if (std::ranges::count(entries_, call) == 0) {
      stage_.referee.broken("no answered state is lost", fmt::format("the call {:x}", call));
    }
  }
  for (const RefId call : entries_) {
    latest_[call >> ref_counter_bits] = call;
  }
  const std::vector<RefId> kept = references_in(saved_.value_or(""));
  if (kept.empty()) {
    return answer(id, job);
  }
  send({Op::hold, kept_ = kept[0]});
  get(kept_, [this, id, &job](const std::string& record) {
    // The state of an actor that has ended meanwhile keeps nothing.
    if (header_of(record).raised != Raised::nothing && std::ranges::count(stage_.actors, id) > 0) {
      stage_.referee.broken("no answered state is lost", text_in(record));
    }
    ++stage_.referee.recoveries["a restored state finds the value that it refers to"];
    answer(id, job);
  });
}

void Worker::answer(RefId id, const Job& job) {
  if (!stage_.jobs.at(actor_).keeps_state) {
    return finish(id, make_record(id, job.large));
  }
  const RefId earlier = kept_;
  if (id != actor_) {
    entries_.push_back(id);
    kept_ = stage_.pick(2) == 0 ? put(true) : kept_;
  }
  const std::vector<RefId> references(kept_ == 0 ? 0 : 1, kept_);
  const auto reply = [this, id, &job, earlier, references] {
    stage_.states.push_back(entries_);
    send({.op = Op::state, .body = make_record(stage_.states.size() - 1, false, references)});
    finish(id, make_record(id, job.large));
    earlier != kept_ ? drop(earlier) : void();
  };
  id == actor_ || earlier != kept_ ? ask({{"topic", "secure"}, {"ids", references}}, reply)
                                   : reply();
}

void Worker::finish(RefId id, const std::string& record) {
  send({Op::result, id, 0, 0, static_cast<std::uint32_t>(Verdict::done), record});
  if (id == running_) {
    running_ = 0;
    ++turn_;
    using_ = actor_ == 0 ? nullptr : using_;
    has_waited_ = false;
    after({}, [this] { serve(); });
  }
}

}  // namespace troupe::simulation::python
