#include "tests/simulation/simulated_saves.hpp"

#include "actors/store/artifact_files.hpp"
#include "actors/store/files/publication.hpp"
#include "tests/support/support.hpp"

namespace troupe::simulation {

SimulatedSaves::SimulatedSaves(const pb::StartAssignment& plan, AssignmentNotes& notes,
                               Referee& referee, const Path& store,
                               std::function<bool()> store_works)
    : plan_(plan),
      notes_(notes),
      referee_(referee),
      folder_(store.parent_path() /
              fmt::format("saves-{}-{}", plan.id().token(), plan.node_rank())) {
  calls_.write = [store, works = std::move(store_works)](const pb::WriteFiles& request) {
    return works() ? serve(store, request) : fail("the store does not work");
  };
}

std::optional<int> SimulatedSaves::restore() {
  pb::WriteFiles request;
  request.set_run(plan_.id().run());
  request.mutable_begin()->set_attempt(plan_.id().attempt());
  if (!calls_.write(request)) {
    return std::nullopt;
  }
  const Path copy = Path(plan_.run_folder()) / mirror_path({});
  std::vector<int> steps;
  steps.reserve(plan_.nodes());
  for (std::uint32_t node = 0; node < plan_.nodes(); ++node) {
    steps.push_back(
        static_cast<int>(read_file(copy / std::to_string(node), 100).value_or("").size()));
  }
  referee_.check_restored(plan_.id(), steps);
  return steps[plan_.node_rank()];
}

void SimulatedSaves::begin_save(int step) {
  step_ = step;
  testing::must(make_folders(folder_));
  testing::must(write_file(folder_ / std::to_string(plan_.node_rank()), {std::string(step, '.')}));
  take_step();
}

void SimulatedSaves::take_step() {
  ++reached_;
  reached_by_all_ = plan_.nodes() == 1 ? reached_ : reached_by_all_;
  notes_.change(
      [this](pb::AssignmentState& state) { state.mutable_mirror_step()->set_reached(reached_); });
  notes_.hurry();
}

bool SimulatedSaves::advance() {
  if (reached_ % 2 == 1 && reached_by_all_ >= reached_) {
    const FileVersions files = testing::must(list_versions(folder_));
    OutgoingPart part{plan_.id().run(),
                      {},
                      changes_between(stored_, files),
                      {folder_ / std::to_string(plan_.node_rank())}};
    part.delivery.set_attempt(plan_.id().attempt());
    part.delivery.set_copy(reached_ / 2 + 1);
    part.delivery.set_node_rank(plan_.node_rank());
    part.delivery.set_parts(plan_.nodes());
    part.changes.set_target(mirror_path({}));
    if (deliver(part, calls_, calls_)) {
      stored_ = files;
      take_step();
    }
  }
  if (reached_ % 2 == 1 || reached_by_all_ < reached_) {
    return false;
  }
  notes_.change([](pb::AssignmentState& state) { state.set_mirrored(true); });
  referee_.note_saved(plan_.id(), step_);
  return true;
}

}  // namespace troupe::simulation
