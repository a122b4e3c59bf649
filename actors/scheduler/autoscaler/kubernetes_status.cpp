#include "actors/scheduler/autoscaler/kubernetes_status.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using nlohmann::json;

json status_part(const json& pod, const char* name) {
  return pod.value("status", json::object()).value(name, json::array());
}

std::string reason_with_message(const json& object) {
  const std::string message = text_at(object, "/message");
  return text_at(object, "/reason") + (message.empty() ? "" : ": " + message);
}

/// Those of its containers, in the order in which they run, and then its own.
std::vector<json> states_of(const json& pod) {
  std::vector<json> states;
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const json& container : status_part(pod, kind)) {
      for (const json& state : container.value("state", json::object())) {
        states.push_back(state);
      }
    }
  }
  states.push_back(pod.value("status", json::object()));
  return states;
}

bool is_setting_up(const json& state) {
  return is_one_of(text_at(state, "/reason"), {"ContainerCreating", "PodInitializing"});
}

/// The state that says why one of its containers does not run, or how it ended. Null if none does.
json bad_state_of(const json& pod) {
  for (const json& state : states_of(pod)) {
    if (!is_setting_up(state) && !is_one_of(text_at(state, "/reason"), {"", "Completed"})) {
      return state;
    }
  }
  return {};
}

/// Reads `500m`, `2`, `1G` and `1Gi`.
double quantity_in(const std::string& text) {
  if (text.ends_with('m')) {
    return parse_number(text.substr(0, text.size() - 1)).value_or(NAN) / 1000;
  }
  const bool is_decimal = !text.empty() && contains("kMGT", text.back());
  return parse_bytes(is_decimal ? text + 'B' : text).value_or(NAN);
}

/// The list after `label`, such as `pods=1,requests.cpu=500m`.
std::map<std::string, double> amounts_after(const std::string& message, std::string_view label) {
  std::map<std::string, double> amounts;
  if (const std::size_t found = message.find(label); found != std::string::npos) {
    const std::string rest = message.substr(found + label.size());
    for (const std::string& entry : split(rest.substr(0, rest.find_first_of(" \n")), ',')) {
      amounts[entry.substr(0, entry.find('='))] = quantity_in(entry.substr(entry.find('=') + 1));
    }
  }
  return amounts;
}

}  // namespace

std::string text_at(const json& object, const char* path) {
  const json::json_pointer pointer(path);
  return object.contains(pointer) && object.at(pointer).is_string()
             ? object.at(pointer).get<std::string>()
             : "";
}

bool is_being_created(const json& pod) {
  return std::ranges::any_of(states_of(pod), is_setting_up);
}

json last_event(const json& events, const std::string& uid) {
  json last;
  for (const json& event : events) {
    // The scheduler's events have no such time, and so come before the node's. Within one second,
    // the list is in the order of creation.
    if (text_at(event, "/involvedObject/uid") == uid &&
        text_at(event, "/lastTimestamp") >= text_at(last, "/lastTimestamp")) {
      last = event;
    }
  }
  return last;
}

void read_pod(const json& pod, const json& events, MachineStatus& machine) {
  machine.state = text_at(pod, "/status/phase") == "Running" ? MachineStatus::State::running
                                                             : MachineStatus::State::pending;
  if (const json bad = bad_state_of(pod); !bad.is_null()) {
    machine.trouble = reason_with_message(bad);
    machine.hopeless = text_at(bad, "/reason") == "InvalidImageName";
  } else if (is_being_created(pod)) {
    const json event = last_event(events, text_at(pod, "/metadata/uid"));
    const std::string reason = text_at(event, "/reason");
    if (is_one_of(reason, {"", "Scheduled", "FailedScheduling"})) {
      machine.delay = "a pod's containers are being created";
    } else {
      (text_at(event, "/type") == "Warning" ? machine.trouble : machine.delay) =
          reason_with_message(event);
    }
  }
  for (const json& condition : status_part(pod, "conditions")) {
    if (text_at(condition, "/type") == "PodScheduled" && text_at(condition, "/status") == "False") {
      machine.delay = reason_with_message(condition);
    }
  }
}

std::string how_it_ended(const json& pod) {
  const json bad = bad_state_of(pod);
  return text_at(bad, "/reason") == "OOMKilled"
             ? "OOMKilled: it ran out of memory, and Kubernetes killed all of its processes; ask "
               "for more with `resources.memory`"
             : reason_with_message(bad);
}

Error judge_creation(const std::string& refusal, unsigned needed) {
  const std::size_t start = refusal.find("exceeded quota: ");
  if (start == std::string::npos) {
    return {Fault::failed, refusal};
  }
  const std::map<std::string, double> limits = amounts_after(refusal, "limited: ");
  // The margin is for the rounding of thousandths.
  const bool too_small =
      std::ranges::any_of(amounts_after(refusal, "requested: "), [&](const auto& request) {
        return limits.contains(request.first) &&
               request.second * needed > limits.at(request.first) + 1e-6;
      });
  // What comes before names a pod, and so differs each time.
  return {too_small ? Fault::bad_input : Fault::rejected, refusal.substr(start)};
}

}  // namespace troupe
