#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/process/python/interpreter.hpp"
#include "actors/worker/objectives/python_exchange.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {

/// Calls a Python function, in an interpreter that it keeps for the whole run.
class PythonObjective : public Objective {
public:
  explicit PythonObjective(pb::PythonParams params) : params_(std::move(params)) {}

  [[nodiscard]] std::size_t dimension() const override { return params_.dimension(); }
  [[nodiscard]] bool has_report() const override { return params_.has_report(); }
  [[nodiscard]] std::size_t observation_size() const override { return params_.observations(); }

  [[nodiscard]] Result<std::vector<Item>> corpus(const Path& folder) const override;
  [[nodiscard]] std::vector<Source> sources(const Path& folder) const override;
  Result<> prepare(const Workplace& workplace) override;
  void evaluate(const Candidates& candidates, Rewards& rewards) override;
  Result<double> cost(std::span<const float> x, const std::string& item,
                      std::uint32_t seed) override;
  Result<double> baseline(const std::string& item) override;
  Result<std::vector<Figure>> report(std::span<const float> parameters) override;

private:
  /// The slower way, for evaluations that take an item or return what they observed. An item's name
  /// travels in hex, since a file's name need not be UTF-8.
  Result<double> call_once(std::string_view method, const std::vector<nlohmann::json>& arguments);
  /// Of the first `count` slots.
  void read_figures(std::size_t count);
  Result<> send_statistics();
  [[nodiscard]] Instant setup_deadline() const;
  template <class T>
  Result<T> within_setup_limit(std::string_view what, Result<T> result) const;
  Result<> set_up();
  /// Replaces an interpreter that crashed or was stopped.
  Result<> revive();

  pb::PythonParams params_;
  const Workplace* workplace_ = nullptr;
  std::unique_ptr<Exchange> exchange_;
  std::unique_ptr<Interpreter> python_;
  std::vector<float> sent_statistics_;
};

}  // namespace troupe
