#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// An expression such as `layers * width <= 4096 and act != "tanh"`, with Python's operators.
class Constraint {
public:
  /// True and false are 1 and 0.
  using Value = std::variant<double, std::string>;
  /// Takes an index into the names. Nothing if that has no value in this trial.
  using Lookup = std::function<std::optional<Value>(std::size_t)>;

  static Result<Constraint> parse(const std::string& text, std::span<const std::string> names);

  [[nodiscard]] const std::string& text() const { return text_; }
  /// It says nothing against a trial that lacks one of its names.
  [[nodiscard]] bool holds(const Lookup& lookup) const;

private:
  friend class ConstraintParser;

  /// In postfix order: a constant, a name's index, or an operator.
  using Step = std::variant<Value, std::size_t, std::string_view>;

  std::string text_;
  std::vector<Step> steps_;
};

}  // namespace troupe
