#include "troupe/session.hpp"

#include <cerrno>
#include <csignal>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "actors/host/actor_host.hpp"
#include "actors/host/user_pool.hpp"
#include "actors/process/plugins.hpp"
#include "actors/service/process_site.hpp"
#include "apps/cli/builtins.hpp"
#include "apps/cli/endpoint.hpp"
#include "troupe/driver.hpp"

namespace troupe {
namespace {

/// The pool of a program with its own `main`.
class Session final : public UserPool {
public:
  Session(std::shared_ptr<HostAccess> host, bool owns_host)
      : UserPool(std::move(host)), owns_host_(owns_host) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() override {
    std::ignore = host()->finish();
    if (owns_host_) {
      caf::anon_send_exit(host()->handle(), caf::exit_reason::user_shutdown);
    }
  }

private:
  bool owns_host_;
};

Result<Runtime*> session_runtime() {
  static const auto* const no_parts = new Registry();
  return Runtime::start(*no_parts);
}

pb::ProcessSetup session_setup() {
  pb::ProcessSetup setup;
  setup.mutable_id()->set_run(to_hex(random_bytes(8)));
  setup.set_folder(std::filesystem::current_path());
  setup.set_output_folder(setup.folder());
  return setup;
}

/// Returns its name. The plugins are not loaded here, as the program may have the same messages.
Result<std::string> start_run(ProcessSite& site, const ConnectOptions& options) {
  // It only lets the experiment pass its check, and never runs.
  struct Absent {
    static NoParams run(ActorPool& /*pool*/) { return {}; }
  };
  Registry registry = builtin_parts();
  add_driver<Absent>(registry, "client");
  const std::string text = fmt::format("{{actor: client, pool: {{workers: {}}}}}", options.workers);
  const Path name =
      fmt::format("{}-{}.yaml", program_invocation_short_name, to_hex(random_bytes(4)));
  Submission submission = TRY(read_submission(
      {.file = name, .standing = true, .content = TRY(yaml::parse(text, "troupe::connect"))},
      registry));
  submission.request.mutable_spec()->set_for_client(true);
  for (const Path& plugin : options.plugins) {
    attach_plugin(TRY(read_plugin(".", plugin)), submission);
  }
  TRY(site.submit(submission.request, submission.attachments));
  return submission.request.spec().experiment().name();
}

}  // namespace

std::unique_ptr<ActorPool> local(const std::function<void(Registry&)>& add_parts) {
  Runtime& runtime = *session_runtime().value();
  const auto registry = std::make_shared<Registry>();
  add_parts(*registry);
  const std::shared_ptr<HostAccess> host = spawn_actor_host(
      runtime.services(),
      {HostSetup::Role::main, std::make_shared<ProcessSite>(runtime, session_setup()), registry});
  for (unsigned slot = 0; slot < usable_cpus(); ++slot) {
    pb::WorkerUp up;
    up.set_worker(slot + 1);
    up.set_slot(slot);
    caf::anon_send(host->handle(), up, caf::actor_cast<caf::actor>(host->handle()));
  }
  return std::make_unique<Session>(host, true);
}

Result<std::unique_ptr<ActorPool>> connect(const ConnectOptions& options) {
  const auto or_variable = [](const std::string& given, const char* name) {
    return given.empty() ? environment_variable(name).value_or("") : given;
  };
  const Endpoint endpoint =
      TRY(find_endpoint({or_variable(options.coordinator, "TROUPE_COORDINATOR"),
                         or_variable(options.key_file, "TROUPE_KEY_FILE")}));
  pb::ProcessSetup setup = session_setup();
  setup.mutable_route()->set_address(endpoint.address.text());
  setup.mutable_route()->set_key(TRY(ClusterKey::load(endpoint.key_file)).secret);
  setup.mutable_run()->mutable_spec()->set_user(user_name());
  // OpenSSL's writes to a closed socket would otherwise end the program.
  if (const auto earlier = std::signal(SIGPIPE, SIG_IGN); earlier != SIG_DFL) {
    std::ignore = std::signal(SIGPIPE, earlier);
  }
  ProcessSite site(*TRY(session_runtime()), std::move(setup));
  const std::string run = options.run.empty() ? TRY(start_run(site, options)) : options.run;
  std::shared_ptr<HostAccess> host = TRY(site.visit(run));
  // Any answer shows that the run knows of this program, and so will notice when it has gone.
  pb::Letter question;
  question.set_find_name("");
  std::ignore = host->ask(main_host, std::move(question));
  return std::make_unique<Session>(std::move(host), false);
}

}  // namespace troupe
