#include "actors/coordinator/admission.hpp"

#include <algorithm>

#include "actors/base/text.hpp"
#include "actors/experiment/part_traits.hpp"
#include "actors/experiment/resources.hpp"
#include "actors/experiment/run_record.hpp"
#include "actors/job/job_plan.hpp"
#include "actors/store/resumption.hpp"

namespace troupe {

void Admission::take(Context context, const pb::Submit& request, const Client& client,
                     Answer<pb::OpenRun> then) {
  const auto intake = std::make_shared<Admission>(std::move(context), client, std::move(then));
  *intake->request_.mutable_submit() = request;
  if (const pb::Part& searcher = request.spec().experiment().tune().searcher();
      searcher.has_type() &&
      !intake->context_.registry.parse_params("searcher", searcher.type(), "")) {
    intake->then_(
        bad_input("a standing coordinator loads no plugin, so it has no searcher {}; run without "
                  "--coordinator, or build the searcher into its program",
                  quote(searcher.type())));
    return;
  }
  if (request.rejoin().empty()) {
    intake->find_predecessors();
  } else {
    intake->read_attachments();
  }
}

void Admission::find_predecessors() {
  pb::RunSpec& spec = *request_.mutable_submit()->mutable_spec();
  // An embedded run's are in other folders, and its command has found them.
  if (is_embedded(spec) || spec.after_size() == spec.experiment().after_size()) {
    check_room();
    return;
  }
  pb::ListRuns question;
  question.set_run(spec.experiment().after(spec.after_size()));
  question.set_user(spec.user());
  context_.self.ask<pb::RunList>(
      context_.store, store_policy,
      [this, &spec, keep = shared_from_this()](const Result<pb::RunList>& found) {
        if (!found) {
          then_(bad_input("{}: {}", key_of_predecessor(spec), found.error().message));
        } else if (series_of(found->runs(0).spec()) == series_of(spec)) {
          then_(
              bad_input("{}: a run cannot wait for one of its own name", key_of_predecessor(spec)));
        } else {
          note_predecessor(spec, found->runs(0));
          find_predecessors();
        }
      },
      question);
}

void Admission::check_room(bool for_best) {
  const pb::RunSpec& spec = request_.submit().spec();
  const pb::Experiment& experiment = spec.experiment();
  // Other pool managers bring their own nodes, and an embedded run has only just opened its port.
  const bool checks_cluster =
      traits_of(spec).shared_nodes() && !is_embedded(spec) && !request_.submit().wait_for_nodes();
  if (spec.local() ? !competes_for_this_machine(spec) : !checks_cluster) {
    read_attachments();
    return;
  }
  pb::RunSpec best;
  if (for_best) {
    *(best = spec).mutable_experiment() = spec.best();
  }
  pb::ExplainAllocation question;
  *question.mutable_request() = experiment.has_job() ? request_for_job(for_best ? best : spec)
                                                     : request_for_worker(spec, spec.local());
  context_.self.ask<pb::PendingReason>(
      context_.scheduler, {},
      [this, &spec, for_best,
       keep = shared_from_this()](const Result<pb::PendingReason>& pending_reason) {
        const char* what = for_best ? "tune.run_best" : "it";
        // Workers join a pool as they come, so one may start without any. A standing coordinator's
        // own machine joins a moment after it has started.
        if (pending_reason && pending_reason->no_nodes() && spec.local() &&
            context_.wait_for_joins([keep, for_best] { keep->check_room(for_best); })) {
          return;
        }
        if (!pending_reason || !pending_reason->impossible() ||
            (pending_reason->no_nodes() && (spec.local() || !spec.experiment().has_job()))) {
          spec.has_best() && !for_best ? check_room(true) : read_attachments();
        } else if (spec.local()) {
          then_(bad_input("this machine cannot run {}: {}", what, pending_reason->reason()));
        } else if (!context_.wait_for_joins([keep, for_best] { keep->check_room(for_best); })) {
          then_(bad_input(
              "the cluster cannot run {}: {}. To queue it all the same, add --wait-for-nodes", what,
              pending_reason->reason()));
        }
      },
      question);
}

void Admission::read_attachments() {
  auto& unread = *request_.mutable_submit()->mutable_attachments();
  if (unread.empty()) {
    then_(std::move(request_));
    return;
  }
  const std::string name = unread.begin()->first;
  const pb::Tree& tree = unread.begin()->second;
  if (chunks_read_ == tree.chunks_size()) {
    chunks_read_ = 0;
    unread.erase(name);
    if (std::string bytes = std::exchange(attachment_, {}); name != "start" && name != "imported") {
      (*request_.mutable_libraries())[name] = std::move(bytes);
    } else if (name == "start" ? !request_.mutable_start()->ParseFromString(bytes)
                               : !request_.mutable_imported()->ParseFromString(bytes)) {
      then_(fail("what the run starts from arrived damaged"));
      return;
    }
    read_attachments();
    return;
  }
  pb::Digests wanted;
  wanted.add_digests(tree.chunks(chunks_read_++));
  context_.self.ask<pb::Chunks>(
      context_.artifacts, store_policy,
      [this, keep = shared_from_this()](const Result<pb::Chunks>& found) {
        if (found) {
          attachment_ += found->chunks(0);
          read_attachments();
        } else {
          then_(Failure(found.error()));
        }
      },
      std::move(wanted));
}

}  // namespace troupe
