#include "actors/base/resources.hpp"
#include "actors/base/run_record.hpp"
#include "apps/node/embedded_run.hpp"
#include "apps/node/fleet_commands.hpp"
#include "apps/node/run_follower.hpp"

namespace troupe {

Result<> embed_coordinator(Process& process, Host& host, const EndpointOptions& endpoint,
                           const RunOptions& options, const pb::RunSpec& spec) {
  const Path folder = folder_for(options, spec);
  TRY(host.become_coordinator(folder, TRY(parse_lease(options.lease))));
  TRY(start_dashboard(process, options.http, folder_archive({folder}, process.registry()), &host,
                      folder));
  if (needs_this_machine(spec)) {
    TRY(offer_to_own_coordinator(host, folder));
  }
  if (has_fleet(spec.experiment().pool())) {
    const Endpoint opened = TRY(open_fleet_port(host, endpoint, options, spec, folder));
    process.console().say(fmt::format(
        "Listening on {} for the {} pool's workers. It admits only those with the key in {}.",
        opened.address.text(), spec.experiment().pool().type(), opened.key_file.string()));
  } else if (!spec.local()) {
    const auto opened = open_port(host, CoordinatorKind::embedded,
                                  {options.listen, options.advertise}, folder, endpoint.key_file);
    if (!opened) {
      return fail(opened.error().fault,
                  "{}. To use a standing coordinator, add --coordinator HOST:PORT",
                  opened.error().message);
    }
    process.console().say(fmt::format("Listening on {}. Join a worker with:\n  {}",
                                      opened->address.text(), join_command(*opened)));
  }
  return {};
}

Result<int> run_experiment(Process& process, const EndpointOptions& endpoint,
                           const RunOptions& options) {
  const bool standing = !endpoint.coordinator.empty();
  Submission submission =
      TRY(read_submission({options.file, options.overrides, standing, options.scoring,
                           options.folder.empty() ? "troupe-runs" : options.folder},
                          process.registry()));
  for (const std::string& warning : submission.warnings) {
    process.console().say("warning: " + warning);
  }
  if (!options.listen.empty()) {
    TRY(Address::parse(options.listen));
    if (standing || !submission.uses_other_nodes) {
      return bad_input(
          "--listen is for a run that embeds its coordinator and whose pool uses other nodes");
    }
  }
  if (standing && !options.http.address.empty()) {
    return bad_input("with --coordinator, it is `troupe coordinator` that takes --http");
  }
  const pb::RunSpec& read = submission.request.spec();
  if (options.batch) {
    return submit_as_batch(process, options, read, folder_for(options, read));
  }
  if (options.dry_run) {
    return show_settings(
        process, read,
        has_fleet(read.experiment().pool())
            ? TRY(describe_machines(endpoint, options, read, folder_for(options, read)))
            : "");
  }
  if (options.fresh || options.accept_changes) {
    submission.request.set_on_change(options.fresh ? pb::Submit::FRESH : pb::Submit::ACCEPT);
  }
  submission.request.set_wait_for_nodes(options.wait_for_nodes);
  if (!standing && options.detach) {
    return detach_embedded(process, options, submission.request.spec(),
                           folder_for(options, submission.request.spec()));
  }
  if (!standing) {
    TRY(find_predecessors(process, *submission.request.mutable_spec()));
  }
  Host& host = *TRY(process.start_host());
  FollowHooks hooks{.reach = [&, spec = submission.request.spec()] {
    return standing ? connect(host, endpoint)
                    : embed_coordinator(process, host, endpoint, options, spec);
  }};
  if (options.fresh) {
    hooks.to_resume = "the same command without --fresh";
  }
  return follow_run(process, host, endpoint, options, std::move(submission), std::move(hooks));
}

}  // namespace troupe
