#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/text.hpp"
#include "actors/net/address.hpp"
#include "actors/process/bundle.hpp"
#include "actors/scheduler/autoscaler/pool_managers.hpp"
#include "actors/scheduler/autoscaler/remote_shells.hpp"
#include "messages/pools.pb.h"

namespace troupe {
namespace {

/// The remote script's exit status when the bundle is not there.
constexpr int no_bundle = 97;

struct Host {
  std::string name;
  /// The CPUs that it offers. 0: all.
  unsigned slots = 0;
};

/// `HOST`, `HOST slots=N` or `HOST:N`. A host that is listed again gains a slot, as in MPI.
Result<> add_host(std::vector<Host>& hosts, std::string_view line) {
  const std::vector<std::string> words = shell_words(line.substr(0, line.find('#')), "\r");
  if (words.empty()) {
    return {};
  }
  Host host{words.front()};
  std::string slots;
  if (std::ranges::count(host.name, ':') == 1) {
    slots = host.name.substr(host.name.find(':') + 1);
    host.name.resize(host.name.find(':'));
  }
  for (const std::string& word : std::span(words).subspan(1)) {
    if (word.starts_with("slots=")) {
      slots = word.substr(word.find('=') + 1);
    } else if (!word.starts_with("max_slots=") && !word.starts_with("max-slots=")) {
      return bad_input("cannot read {} after {}; expected slots=N", quote(word), quote(host.name));
    }
  }
  const double count = slots.empty() ? 0 : parse_number(slots).value_or(-1);
  if (count < 0 || count > 100'000 || count != std::floor(count) ||
      (count == 0 && !slots.empty())) {
    return bad_input("{} is no number of slots", quote(slots));
  }
  host.slots = static_cast<unsigned>(count);
  if (const auto known = std::ranges::find(hosts, host.name, &Host::name); known != hosts.end()) {
    known->slots = std::max(1U, known->slots) + std::max(1U, host.slots);
  } else {
    hosts.push_back(host);
  }
  return {};
}

Result<std::vector<Host>> hosts_of(const pb::SshParams& params, const Path& folder) {
  std::vector<Host> hosts;
  for (const std::string& line : params.hosts()) {
    if (const Result<> added = add_host(hosts, line); !added) {
      return bad_setting("hosts", "{}", added.error().message);
    }
  }
  const auto text = params.has_hostfile() ? read_file(folder / params.hostfile(), 1 << 20) : "";
  if (!text) {
    return bad_setting("hostfile", "{}", text.error().message);
  }
  for (int number = 1; const std::string& line : split(without_byte_order_mark(*text), '\n')) {
    if (const Result<> added = add_host(hosts, line); !added) {
      return bad_setting("hostfile", "{}:{}: {}", params.hostfile(), number, added.error().message);
    }
    ++number;
  }
  if (hosts.empty()) {
    return bad_setting("hosts", "name some, here or in a 'hostfile'");
  }
  return hosts;
}

class SshManager final : public RemoteShells {
public:
  explicit SshManager(pb::SshParams params) : params_(std::move(params)) {}

  [[nodiscard]] PoolTraits pool_traits() const override {
    return {.nodes = PoolTraits::Nodes::machines, .remote = !params_.tunnel()};
  }

  Result<> prepare_machines(const MachineOrder& order) override {
    order_ = order;
    hosts_ = TRY(hosts_of(params_, order.folder));
    if (!params_.has_program()) {
      bundle_ = TRY(Bundle::of_this_program());
    }
    return {};
  }

  [[nodiscard]] std::vector<std::string> machine_hosts() const override {
    std::vector<std::string> names(hosts_.size());
    std::ranges::transform(hosts_, names.begin(), &Host::name);
    return names;
  }

  Result<> start_machines(const std::string& host, unsigned /*count*/) override {
    // The tunnel's port lies below the range that the kernel hands out. If it is taken, ssh fails,
    // and the next try draws another.
    const auto port = static_cast<unsigned>(20'000 + fingerprint(random_bytes(8)) % 12'000);
    uploading_.erase(host);
    return start_shell(name_at(host), host,
                       worker_command(*std::ranges::find(hosts_, host, &Host::name), port));
  }

  [[nodiscard]] std::string describe_machines(unsigned count) const override {
    std::string text;
    for (const Host& host : std::span(hosts_).first(std::min<std::size_t>(count, hosts_.size()))) {
      text += shell_line(worker_command(host, 20'000)) + '\n';
    }
    return text;
  }

private:
  /// A host that lacks the bundle is sent it, and then tried again.
  void on_end(MachineStatus& machine, const ExitStatus& status) override {
    const bool uploading = uploading_.contains(machine.host);
    if (uploading ? status.succeeded() : status.code == no_bundle && bundle_) {
      const Result<> next = uploading ? start_machines(machine.host, 1) : upload(machine.host);
      machine.state = next ? MachineStatus::State::pending : MachineStatus::State::ended;
      machine.trouble = next ? "" : next.error().text();
    }
  }

  [[nodiscard]] std::string name_at(const std::string& host) const {
    return fmt::format("{}.{}", host.substr(host.rfind('@') + 1), order_.node_group);
  }

  [[nodiscard]] std::string remote_folder() const {
    return R"("${XDG_CACHE_HOME:-$HOME/.cache}"/troupe/bundles/)" +
           (bundle_ ? bundle_->hash() : "");
  }

  /// The script runs in sh, whatever the user's own shell is.
  [[nodiscard]] std::vector<std::string> ssh(const std::string& host, const std::string& script,
                                             const std::vector<std::string>& more = {}) const {
    std::vector<std::string> argv{"ssh"};
    // The first value of an option counts, so the user's come first.
    argv.insert(argv.end(), params_.options().begin(), params_.options().end());
    argv.insert(argv.end(),
                {"-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15"});
    argv.insert(argv.end(), more.begin(), more.end());
    argv.insert(argv.end(), {"--", host, "sh -c " + shell_word(script)});
    return argv;
  }

  [[nodiscard]] std::vector<std::string> worker_command(const Host& host, unsigned port) const {
    std::vector<std::string> words = order_.worker_arguments(
        params_.tunnel() ? fmt::format("127.0.0.1:{}", port) : order_.addresses, false);
    words.insert(words.end(), {"--tethered", "--name=" + name_at(host.name)});
    if (host.slots > 0) {
      words.push_back(fmt::format("--cpus={}", host.slots));
    }
    std::string script = params_.has_program()
                             ? "exec " + shell_word(params_.program())
                             : fmt::format(R"(p={}/bin/troupe; [ -x "$p" ] || exit {}; exec "$p")",
                                           remote_folder(), no_bundle);
    script += ' ' + shell_line(words);
    if (!params_.tunnel()) {
      return ssh(host.name, script);
    }
    // The worker dials loopback, so it must be told the address at which other ranks can reach it.
    return ssh(
        host.name, "set -- $SSH_CONNECTION; " + script + R"( --address="$3")",
        {"-oExitOnForwardFailure=yes", fmt::format("-R127.0.0.1:{}:{}", port, order_.own_address)});
  }

  /// Sends the bundle, which appears whole or not at all, even where hosts share a home folder.
  Result<> upload(const std::string& host) {
    const std::string script = fmt::format(
        R"(d={}; mkdir -p "${{d%/*}}" && t=$(mktemp -d "$d.XXXXXX") || exit; )"
        R"(tar -xzf - -C "$t" && {{ [ -e "$d" ] || mv "$t/troupe" "$d"; }}; rm -rf "$t" "$d/troupe"; )"
        R"([ -x "$d/bin/troupe" ])",
        remote_folder());
    uploading_.insert(host);
    return start_shell(name_at(host), host, ssh(host, script),
                       bundle_ ? TRY(bundle_->cached()) : Path());
  }

  pb::SshParams params_;
  std::vector<Host> hosts_;
  std::optional<Bundle> bundle_;
  /// The hosts whose command is an upload, rather than a worker.
  std::set<std::string> uploading_;
};

}  // namespace

void register_ssh(Registry& registry) {
  registry.add<PoolManager, pb::SshParams, SshManager>("ssh");
}

}  // namespace troupe
