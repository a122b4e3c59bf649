#pragma once

#include <map>
#include <optional>
#include <string>

#include "messages/wire.pb.h"

namespace troupe {

/// One try at one unit, as its nodes have reported it.
class Attempt {
public:
  struct Verdict {
    enum class Kind : std::uint8_t {
      succeeded,
      failed,
      /// Trying again would only take as long.
      out_of_time,
      /// Through no fault of the job's.
      cut_short,
    };

    Kind kind;
    std::string text = {};
    int exit_code = 0;
  };

  explicit Attempt(pb::TaskId id) : id_(std::move(id)) {}

  [[nodiscard]] const pb::TaskId& id() const { return id_; }
  /// By their nodes' incarnations.
  [[nodiscard]] const std::map<std::string, pb::TaskState>& tasks() const { return tasks_; }

  void note(const std::string& node, const pb::TaskState& task);
  /// Nothing of it runs on that node, and no more will be heard from there.
  void lose(const std::string& node, const std::string& why);
  /// No further task will turn up.
  void close_roll();
  /// The first reason stands.
  void cut_short(const std::string& why);

  /// Whether whatever still runs should be stopped.
  [[nodiscard]] bool decided() const;
  [[nodiscard]] bool over() const;
  [[nodiscard]] Verdict verdict(const pb::RunSpec& spec) const;

  bool stop_ordered = false;

private:
  struct Culprit {
    pb::Exit exit;
    std::string node;
  };

  [[nodiscard]] bool whole() const { return tasks_.size() >= id_.parts(); }

  pb::TaskId id_;
  std::map<std::string, pb::TaskState> tasks_;
  bool roll_closed_ = false;
  /// Perhaps on the orders of an earlier coordinator.
  bool partly_stopped_ = false;
  std::optional<std::string> cut_short_;
  /// The first to fail.
  std::optional<Culprit> culprit_;
};

}  // namespace troupe
