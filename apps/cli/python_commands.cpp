// `troupe python`, and the process that `troupe.init()` starts beside a script.

#include <poll.h>
#include <unistd.h>

#include <boost/algorithm/hex.hpp>
#include <nlohmann/json.hpp>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/cluster_key.hpp"
#include "actors/process/bundle.hpp"
#include "actors/process/helper.hpp"
#include "actors/process/python/package.hpp"
#include "actors/service/process_site.hpp"
#include "actors/tasks/python_agent.hpp"
#include "actors/tasks/task_manager.hpp"
#include "apps/cli/commands.hpp"
#include "apps/cli/launch/plan.hpp"

namespace troupe {
namespace {

constexpr std::string_view python_usage =
    "Usage: troupe python [--as-ray] [--coordinator HOST:PORT] [--key-file FILE] SCRIPT "
    "[ARGS...]\n\n"
    "Runs PYTHON_EXEC, or python3, with the package `troupe` importable.\n"
    "With --as-ray, `import ray` gives Troupe, in the script and in its workers.\n";

/// This machine, with the devices that this process's children will see in the same order. A script
/// that declares its GPUs can do without their being found.
Result<pb::NodeInfo> machine_for(const nlohmann::json& declared) {
  Result<pb::NodeInfo> node =
      declared.value("GPU", 1.0) == 0 ? bare_node() : describe_this_node({});
  if (node) {
    export_gpus(*node);
  }
  return node || !declared.contains("GPU") ? node : bare_node();
}

/// What tasks may use of the machine, as JSON. `declared` outweighs what is found.
std::string offer_of(const pb::NodeInfo& node, const nlohmann::json& declared) {
  nlohmann::json amounts{
      {"CPU", usable_cpus()},
      {"memory", node.memory()},
      {"GPU", std::ranges::count_if(node.devices(), [](const pb::Device& device) {
         return device.type() != pb::Device::TPU;
       })}};
  amounts.update(declared);
  for (const char* name : {"CPU", "GPU"}) {
    amounts.at(name) == 0 ? void(amounts.erase(name)) : void();
  }
  return amounts.dump();
}

/// A folder for the run that no other script is using. The socket is the claim to it.
Result<std::pair<Path, LocalSocket>> claim_folder(const std::string& name) {
  const bool here = make_folders("troupe-runs") && ::access("troupe-runs", W_OK) == 0;
  const Path above =
      here ? std::filesystem::absolute("troupe-runs") : cache_folder() / "troupe-runs";
  constexpr int most_copies = 10'000;
  for (int copy = 1;; ++copy) {
    Path folder = above / (copy == 1 ? name : fmt::format("{}-{}", name, copy));
    if (Result<LocalSocket> claim =
            listen_locally(fmt::format("troupe-folder-{:016x}", fingerprint(folder.string())));
        claim || copy == most_copies) {
      return std::pair(std::move(folder), TRY(std::move(claim)));
    }
  }
}

Result<int> embed_for_script(Process& process, const nlohmann::json& request,
                             nlohmann::json experiment) {
  const auto [folder, claim] = TRY(claim_folder(experiment.at("name")));
  experiment["name"] = folder.filename();
  const pb::NodeInfo machine = TRY(machine_for(request.at("offer")));
  nlohmann::json& params = experiment["actor"]["params"] = {
      {"socket", request.at("socket")}, {"offer", offer_of(machine, request.at("offer"))}};
  for (const pb::Device& device : machine.devices()) {
    if (device.type() != pb::Device::TPU) {
      params["gpus"].push_back(device.hardware_id());
    }
  }
  RunOptions options;
  options.file = "troupe.init()";
  options.text = experiment.dump();
  options.folder = folder;
  options.listen = request.value("listen", "");
  options.advertise = request.value("advertise", "");
  options.fresh = options.for_script = true;
  return run_experiment(process, {"", request.value("key_file", "")}, std::move(options));
}

Result<pb::Route> route_for(const nlohmann::json& request) {
  pb::Route route;
  if (const auto given = request.find("route"); given != request.end()) {
    route.set_address(given->value("address", ""));
    route.set_key(boost::algorithm::unhex(given->value("key", "")));
    route.set_folder(given->value("folder", ""));
    return route;
  }
  const std::string address = request.at("coordinator");
  const Endpoint endpoint =
      TRY(find_endpoint({address == "auto" ? "" : address, request.value("key_file", "")}));
  if (!path_exists(endpoint.key_file)) {
    return bad_input(
        "there is no key at {}; start `troupe coordinator` here, or name its key with key_file or "
        "TROUPE_KEY_FILE",
        endpoint.key_file.string());
  }
  route.set_address(endpoint.address.text());
  route.set_key(TRY(ClusterKey::load(endpoint.key_file)).secret);
  return route;
}

/// Submits the script's run, or finds that of its namespace, and is its agent until the script
/// ends.
Result<int> join_for_script(Process& process, const nlohmann::json& request,
                            const nlohmann::json& experiment, const Fd& script) {
  Submission submission =
      TRY(read_submission({.file = "troupe.init()",
                           .standing = true,
                           .content = TRY(yaml::parse(experiment.dump(), "troupe.init()")),
                           .workers_on_demand = true},
                          process.registry()));
  if (submission.request.spec().local()) {
    return bad_input("with a coordinator, the pool must be one that uses other nodes");
  }
  submission.request.set_on_change(pb::Submit::FRESH);
  submission.request.set_wait_for_nodes(true);
  pb::ProcessSetup setup;
  *setup.mutable_route() = TRY(route_for(request));
  setup.mutable_run()->mutable_spec()->set_user(user_name());
  setup.set_folder(std::filesystem::current_path());
  pb::PythonHello hello;
  if (const nlohmann::json& declared = request.at("offer"); request.contains("route")) {
    hello.set_offer(offer_of(TRY(machine_for(declared)), declared));
  }

  TRY(process.start());
  ProcessSite site(process.runtime(), std::move(setup));
  std::string& name = *submission.request.mutable_spec()->mutable_experiment()->mutable_name();
  constexpr int most_tries = 3;
  Result<> submitted = site.submit(submission.request, submission.attachments);
  // The run that has the name may be ending, and be gone by the time that it is looked for.
  for (int tries = 1; !submitted && submitted.error().fault != Fault::unreachable; ++tries) {
    const bool goes_on = site.find_service(name).has_value();
    if (goes_on && request.at("shared")) {
      submitted = {};
    } else if (tries < most_tries && (goes_on || submitted.error().fault == Fault::rejected)) {
      name += request.at("shared") ? "" : "-" + to_hex(random_bytes(3));
      submitted = site.submit(submission.request, submission.attachments);
    } else {
      break;
    }
  }
  TRY(submitted);
  const auto agent = TRY(PythonAgent::open(TRY(site.visit(name)), request.at("socket"), hello));
  agent->relay([&, next_look = Instant()]() mutable {
    return Clock::now() > next_look &&
           (next_look = Clock::now() + 20ms, wait_for(script.get(), POLLIN, {}));
  });
  return 0;
}

}  // namespace

Result<int> run_script_helper(Process& process) {
  const Fd script(STDIN_FILENO);
  std::string text;
  if (!receive_frame(script.get(), text)) {
    return bad_input("this command is for Troupe's own use");
  }
  const auto request = nlohmann::json::parse(text);
  nlohmann::json experiment = request.at("experiment");
  experiment["actor"]["type"] = task_manager_type;
  return request.contains("coordinator") || request.contains("route")
             ? join_for_script(process, request, experiment, script)
             : embed_for_script(process, request, experiment);
}

Result<int> run_python(Process& process, std::span<const std::string> words) {
  std::vector<std::string> path{TRY(cached_python_package())};
  for (; !words.empty() && (words[0].starts_with("--") || words[0] == "-h");
       words = words.subspan(1)) {
    const std::string flag = words[0].substr(0, words[0].find('='));
    if (is_one_of(flag, {"--help", "-h"})) {
      process.console().print_result({}, std::string(python_usage));
      return 0;
    }
    if (flag == "--as-ray") {
      // A folder of its own, so that it hides a real Ray only here.
      TRY(make_folders(path.emplace_back(path[0] + "/as-ray")));
      TRY(put_in_place(path.back() + "/ray.py",
                       "from troupe._as_ray import install\n\ninstall()\n"));
      ::setenv("TROUPE_AS_RAY", "1", 1);
    } else if (is_one_of(flag, {"--coordinator", "--key-file"}) &&
               (flag != words[0] || words.size() > 1)) {
      const std::string value =
          flag == words[0] ? (words = words.subspan(1))[0] : words[0].substr(flag.size() + 1);
      flag == "--coordinator"
          ? ::setenv("TROUPE_COORDINATOR", value.c_str(), 1)
          : ::setenv("TROUPE_KEY_FILE", std::filesystem::absolute(value).c_str(), 1);
    } else if (flag != "--json" && flag != "--") {
      return bad_input("{} is not an option, or lacks its value\n{}", quote(words[0]),
                       python_usage);
    }
  }
  if (const auto earlier = environment_variable("PYTHONPATH")) {
    path.push_back(*earlier);
  }
  ::setenv("PYTHONPATH", fmt::format("{}", fmt::join(path, ":")).c_str(), 1);
  ::setenv("TROUPE_PROGRAM", own_program().c_str(), 1);
  std::vector<std::string> command{python_to_launch(true)};
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  ::execvp(argv[0], argv.data());
  return system_failure("cannot run " + command[0]);
}

}  // namespace troupe
