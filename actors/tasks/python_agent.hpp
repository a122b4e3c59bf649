#pragma once

#include <messages/python.pb.h>

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "actors/host/access.hpp"
#include "actors/net/sockets.hpp"
#include "actors/tasks/errands.hpp"
#include "actors/tasks/forker.hpp"

namespace troupe {

/// Mail from an agent, with the objects that it says have been stored.
struct AgentMail {
  pb::PythonMail mail;
  Holds holds = {};
};

/// Stands between the task manager and some Python processes on one machine. It starts and kills
/// workers, passes on their frames and their output, and opens the node's object store to them. It
/// decides nothing. One thread uses it.
class PythonAgent {
public:
  /// Scripts connect at the local socket `name`, which is a random one by default. For objects they
  /// connect at the same name with "object" in place of "troupe".
  static Result<std::unique_ptr<PythonAgent>> open(std::shared_ptr<HostAccess> host,
                                                   const std::string& name, pb::PythonHello hello);

  PythonAgent(std::shared_ptr<HostAccess> host, LocalSocket socket, LocalSocket object_socket);

  /// `wait` runs these.
  [[nodiscard]] const std::shared_ptr<Errands>& errands() const { return errands_; }
  /// Blocks until something happens, or `until`.
  AgentMail wait(Instant until);
  void take(pb::PythonMail& orders);
  /// Serves a task manager in another process, until `stop` or the run's end.
  void relay(const std::function<bool()>& stop);

private:
  struct Stream {
    Fd pipe;
    std::string unfinished;
  };

  struct Peer {
    Fd socket;
    /// Of the first, so many bytes have gone.
    std::deque<std::string> unsent;
    std::size_t sent = 0;
    bool awaits_room = false;
    /// The rest is for workers.
    std::array<Stream, 2> streams = {};
    Forker* forker = nullptr;
    pid_t pid = 0;
    std::uint64_t memory_limit = 0;
    bool doomed = false;
    bool over_limit = false;
  };

  /// What to do when each descriptor is ready. Output is read before all else that is ready.
  void watch(int descriptor, std::function<void()> handler, bool is_output = false);
  void unwatch(Fd& descriptor);
  pb::PythonMail::Item& tell(std::uint64_t peer);
  /// Empty if nobody waits, or if this process has no descriptor left.
  Fd admit(const LocalSocket& socket);
  void admit_callers();
  void admit_object_callers();
  /// Leaves those who dial waiting for a moment, since they cannot be served now.
  void set_admitting(bool admitting);
  void add_peer(std::uint64_t number, Fd socket);
  void read_frames(std::uint64_t number);
  void read_output(std::uint64_t number, std::size_t stream);
  void write(Peer& peer);
  /// Fails if a new worker would take the descriptors that the others need for their objects.
  [[nodiscard]] Result<> check_room() const;

  Result<> start(std::uint64_t number, const std::string& request);
  void hear(const std::string& python);
  void kill(std::uint64_t number, Peer& peer);
  void end(std::uint64_t number, pb::PythonExit::Cause cause, const std::string& how);
  void enforce_memory_limits();

  std::shared_ptr<HostAccess> host_;
  LocalSocket socket_;
  LocalSocket object_socket_;
  Fd poller_;
  std::shared_ptr<Errands> errands_ = std::make_shared<Errands>();
  std::map<int, std::function<void()>> handlers_;
  std::map<std::uint64_t, Peer> peers_;
  std::uint64_t last_caller_ = guest_bit;
  /// By the Python that they run.
  std::map<std::string, Forker> forkers_;
  AgentMail news_;
  /// News of stored objects, which must go before the frames that name them.
  AgentMail stored_;
  /// It has been admitted, but no thread could be started for it.
  std::shared_ptr<Fd> object_caller_;
  Instant admit_again_ = Instant::max();
  Instant next_memory_check_;
  /// How often the kernel had killed for lack of memory, when that was last looked up.
  std::uint64_t memory_kills_ = 0;
};

/// The actor that is an agent in each of a run's shares.
inline constexpr const char* python_agent_type = "troupe.python_agent";
void register_python_agent(Registry& registry);

}  // namespace troupe
