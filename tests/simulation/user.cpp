#include "tests/simulation/user.hpp"

#include "actors/base/text.hpp"
#include "tests/support/plain_training.hpp"

namespace troupe::simulation {

namespace {

bool is_killer(const pb::RunSpec& spec) {
  const auto& words = spec.experiment().job().command().argv();
  return !words.empty() && words[0] == "killer";
}

}  // namespace

User::User(Cluster& cluster) : cluster_(cluster), machine_(cluster.world().add_machine()) {
  cluster_.keep_linked(machine_, [this](const Client& client, const Coordinator& coordinator) {
    client_ = client;
    coordinator_ = coordinator;
    for (Wish& wish : wishes_) {
      wish.asking = false;
    }
  });
  ask_around();
}

void User::submit_at(Instant time, pb::Submit request) {
  request.set_wait_for_nodes(true);
  wishes_.push_back({std::move(request), time});
}

std::string User::awaited() const {
  std::string text;
  for (const Wish& wish : wishes_) {
    if (!wish.content) {
      text += fmt::format("\n{}: {}", wish.request.spec().experiment().name(), wish.last_heard);
    }
  }
  return text;
}

void User::doubt() {
  for (Wish& wish : wishes_) {
    wish.content = false;
  }
}

void User::ask_around() {
  World& world = cluster_.world();
  machine_.at(world.now() + world.up_to(3s), [this] { ask_around(); });
  for (Wish& wish : wishes_) {
    if (!client_ || wish.content || world.now() < wish.due || std::exchange(wish.asking, true)) {
      continue;
    }
    pb::ListRuns question;
    question.set_run(wish.request.spec().experiment().name());
    question.set_user(wish.request.spec().user());
    machine_.ask<pb::RunList>(
        coordinator_, store_policy,
        [this, &wish](const Result<pb::RunList>& listed) { consider(wish, listed); }, question);
  }
}

void User::consider(Wish& wish, const Result<pb::RunList>& listed) {
  wish.asking = false;
  if (machine_.dead() || (!listed && listed.error().fault == Fault::unreachable)) {
    return;
  }
  Referee& referee = cluster_.referee();
  const pb::Run run = listed ? listed->runs(0) : pb::Run();
  wish.last_heard = listed ? fmt::format("{} {}{}", pb::Run::Status_Name(run.status()),
                                         run.waiting(), run.error())
                           : listed.error().message;
  if (run.status() == pb::Run::SUCCEEDED) {
    check_success(wish, run);
    return;
  }
  if (run.status() == pb::Run::FAILED && is_killer(run.spec())) {
    wish.content = true;
    if (!run.error().starts_with("it was lost 5 times in a row")) {
      referee.broken("everything finishes", run.error());
    }
    return;
  }
  if (wish.success || (wish.admitted && !listed)) {
    referee.broken("nothing acknowledged is lost", "a run has become: " + wish.last_heard);
  }
  const bool stopped_by_disk =
      run.status() == pb::Run::INTERRUPTED || run.error().find(disk_is_full) != std::string::npos;
  // A training cannot tell that it is another run that keeps bringing its worker's node down.
  const bool bystander =
      contains(run.error(), "times in a row") && run.spec().experiment().has_train() &&
      std::ranges::any_of(wishes_,
                          [](const Wish& other) { return is_killer(other.request.spec()); });
  if (run.status() == pb::Run::FAILED && !stopped_by_disk && !bystander) {
    referee.broken("everything finishes", run.error());
  } else if (!listed || stopped_by_disk || bystander) {
    referee.recoveries["a run that a full disk stopped is resumed"] += listed && !bystander ? 1 : 0;
    wish.asking = true;
    machine_.ask<pb::Admission>(
        coordinator_, store_policy,
        [&wish](const Result<pb::Admission>& admission) {
          wish.admitted |= admission.has_value();
          wish.asking = false;
        },
        wish.request, client_);
  }
}

void User::check_success(Wish& wish, const pb::Run& run) {
  Referee& referee = cluster_.referee();
  wish.content = true;
  const auto outcome = [](const pb::Run& one) {
    return one.id() + one.train().parameters_sha256() + one.job().best().trial().ShortDebugString();
  };
  if (wish.success) {
    if (outcome(*wish.success) != outcome(run)) {
      referee.broken("nothing acknowledged is lost", run.id() + " has another result now");
    }
  } else if (run.spec().experiment().has_job()) {
    referee.check_result(run);
  } else if (run.train().parameters_sha256() !=
             testing::undisturbed_sha256(run.spec().experiment())) {
    referee.broken("training ends on the undisturbed bits", run.id() + " ended on others");
  }
  wish.success = run;
}

}  // namespace troupe::simulation
