#pragma once

#include "actors/host/user_pool.hpp"
#include "actors/tasks/frames.hpp"
#include "actors/tasks/python_agent.hpp"

namespace troupe {

/// Lets Python use a plugin's C++ actors. To the task table this is an agent, and each actor one of
/// its workers, so their calls, handles and names follow the same rules as those of Python's
/// actors.
class NativeActors {
public:
  /// `deliver` may be called from any thread.
  NativeActors(UserPool& pool, const Registry& registry, std::function<void(AgentMail)> deliver)
      : pool_(pool), registry_(registry), deliver_(std::move(deliver)) {}

  void take(const pb::PythonMail& orders);

private:
  struct Native {
    /// Fails if it could not be started.
    Result<std::shared_ptr<ActorConnection>> connection;
    std::vector<const detail::RequestType*> requests = {};
    /// The table's first `run` stands for the constructor.
    bool constructed = false;
    std::shared_ptr<std::atomic<RefId>> last_reference = std::make_shared<std::atomic<RefId>>();
  };

  Result<std::shared_ptr<ActorConnection>> start(const std::string& order, Native& native);
  Result<> call(std::uint64_t number, Native& native, const Frame& run);
  /// Delivers the slot's reply, of the message type `reply`, as the result of that task.
  void await(std::uint64_t number, const Native& native, RefId task,
             const std::shared_ptr<Slot>& slot, const std::string& reply);
  void end(std::uint64_t number);

  UserPool& pool_;
  const Registry& registry_;
  std::function<void(AgentMail)> deliver_;
  std::map<std::uint64_t, Native> actors_;
};

}  // namespace troupe
