#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// A service's side of its link to the coordinator, which may go away and come back. Requests wait
/// meanwhile, and are then repeated. Progress and notices are dropped.
class CoordinatorLink {
public:
  /// With `comes_back` false, a request is sent once, and so need not be copied.
  CoordinatorLink(Actor<Service>& self, pb::ProcessId main, bool comes_back)
      : self_(self), main_(std::move(main)), comes_back_(comes_back) {}

  [[nodiscard]] const pb::ProcessId& main() const { return main_; }

  /// The coordinator has accepted this service.
  void open(const ServiceManager& coordinator) {
    coordinator_ = coordinator;
    ++session_;
    for (pb::ServiceRequest& request : std::exchange(unsent_, {})) {
      tell(std::move(request));
    }
    for (const auto& retry : std::exchange(waiting_, {})) {
      retry();
    }
  }

  /// Called before the service tells a new coordinator where it stands.
  void close() {
    coordinator_ = nullptr;
    unsent_.clear();
  }

  /// Lets go of all handles, as the actor ends.
  void clear() {
    close();
    waiting_.clear();
  }

  template <class Message>
  void tell(Message message) {
    if (coordinator_) {
      self_.send(coordinator_, std::move(message));
    }
  }

  void request(pb::ServiceRequest request) {
    *request.mutable_main() = main_;
    coordinator_ ? tell(std::move(request)) : unsent_.push_back(std::move(request));
  }

  /// The request must be harmless to repeat. `more` goes beside it.
  template <class Reply, class Request, class... More>
  void ask(Request request, const Answer<Reply>& then, const More&... more) {
    send<Reply>(std::make_shared<Request>(std::move(request)), then, more...);
  }

private:
  template <class Reply, class Request, class... More>
  void send(const std::shared_ptr<Request>& request, const Answer<Reply>& then,
            const More&... more) {
    const auto retry = [=, this] { send<Reply>(request, then, more...); };
    if (!coordinator_) {
      waiting_.emplace_back(retry);
      return;
    }
    self_.ask<Reply>(
        coordinator_, until_answered,
        [=, this, session = session_](Result<Reply> reply) {
          if (reply || reply.error().fault != Fault::unreachable || !comes_back_) {
            then(std::move(reply));
          } else {
            session == session_ ? waiting_.push_back(retry) : retry();
          }
        },
        comes_back_ ? Request(*request) : std::move(*request), more...);
  }

  Actor<Service>& self_;
  pb::ProcessId main_;
  bool comes_back_;
  ServiceManager coordinator_;
  std::uint64_t session_ = 0;
  std::vector<pb::ServiceRequest> unsent_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace troupe
