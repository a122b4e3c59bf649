#include "actors/experiment/constraint.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using Value = Constraint::Value;

struct Operator {
  std::string_view sign;
  int binding;
};

constexpr int comparison = 4;
constexpr int negation = 7;
/// A longer sign comes before one that it begins with.
constexpr std::array<Operator, 15> operators{{{"or", 1},
                                              {"and", 2},
                                              {"==", 4},
                                              {"!=", 4},
                                              {"<=", 4},
                                              {">=", 4},
                                              {"<", 4},
                                              {">", 4},
                                              {"+", 5},
                                              {"-", 5},
                                              {"**", 8},
                                              {"*", 6},
                                              {"//", 6},
                                              {"/", 6},
                                              {"%", 6}}};

bool in_identifier(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

double number_of(const Value& value) {
  const double* number = std::get_if<double>(&value);
  return number != nullptr ? *number : NAN;
}

double calculate(std::string_view sign, double a, double b) {
  if (sign == "//" || sign == "%") {
    return sign == "//" ? std::floor(a / b) : a - b * std::floor(a / b);
  }
  if (sign == "+" || sign == "-") {
    return sign == "+" ? a + b : a - b;
  }
  if (sign == "**") {
    return std::pow(a, b);
  }
  return sign == "*" ? a * b : a / b;
}

double apply(std::string_view sign, const Value& left, const Value& right) {
  const double a = number_of(left);
  const double b = number_of(right);
  if (sign == "==" || sign == "!=") {
    return (left == right) == (sign == "==") ? 1 : 0;
  }
  if (sign == "and" || sign == "or") {
    return (sign == "and" ? a != 0 && b != 0 : a != 0 || b != 0) ? 1 : 0;
  }
  if (sign.starts_with('<') || sign.starts_with('>')) {
    return (sign.starts_with('<') ? a < b : a > b) || (sign.ends_with('=') && a == b) ? 1 : 0;
  }
  return calculate(sign, a, b);
}

}  // namespace

class ConstraintParser {
public:
  ConstraintParser(std::string_view text, std::span<const std::string> names)
      : rest_(text), names_(names) {}

  Result<std::vector<Constraint::Step>> parse() {
    TRY(expression(0));
    return trim(rest_).empty() ? Result<std::vector<Constraint::Step>>(std::move(steps_))
                               : unexpected();
  }

private:
  [[nodiscard]] Failure unexpected() const {
    return trim(rest_).empty() ? bad_input("it ends too soon")
                               : bad_input("cannot read it from {} on", quote(trim(rest_)));
  }

  [[nodiscard]] bool comes(std::string_view sign) const {
    const std::string_view rest = trim(rest_);
    return rest.starts_with(sign) && (!in_identifier(sign.back()) || rest.size() == sign.size() ||
                                      !in_identifier(rest[sign.size()]));
  }

  bool take(std::string_view sign) {
    const bool found = comes(sign);
    rest_ = trim(rest_).substr(found ? sign.size() : 0);
    return found;
  }

  Result<> expression(int weakest) {
    TRY(operand());
    for (bool compared = false;;) {
      const auto* next =
          std::ranges::find_if(operators, [this](const Operator& one) { return comes(one.sign); });
      if (next == operators.end() || next->binding <= weakest) {
        return {};
      }
      if (std::exchange(compared, next->binding == comparison) && compared) {
        return bad_input("write a < b < c as a < b and b < c");
      }
      take(next->sign);
      TRY(expression(next->sign == "**" ? next->binding - 1 : next->binding));
      steps_.emplace_back(next->sign);
    }
  }

  Result<> operand() {
    rest_ = trim(rest_);
    if (const std::string* name = next_name()) {
      steps_.emplace_back(static_cast<std::size_t>(name - names_.data()));
      rest_.remove_prefix(name->size());
      return {};
    }
    if (const bool inverts = take("not"); inverts || take("-")) {
      steps_.emplace_back(Value(0.0));
      TRY(expression(inverts ? comparison - 1 : negation));
      steps_.emplace_back(std::string_view(inverts ? "==" : "-"));
      return {};
    }
    if (take("(")) {
      TRY(expression(0));
      return take(")") ? Result<>() : unexpected();
    }
    if (rest_.starts_with('"') || rest_.starts_with('\'')) {
      const std::size_t end = rest_.find(rest_.front(), 1);
      if (end == std::string_view::npos) {
        return bad_input("a quote is not closed");
      }
      steps_.emplace_back(Value(std::string(rest_.substr(1, end - 1))));
      rest_.remove_prefix(end + 1);
      return {};
    }
    return word();
  }

  /// The longest name that comes next. It may hold '-', so `batch-size` is one name if the space
  /// has it, and a difference if not.
  [[nodiscard]] const std::string* next_name() const {
    const std::string* longest = nullptr;
    for (const std::string& name : names_) {
      if (rest_.starts_with(name) &&
          (rest_.size() == name.size() || !in_identifier(rest_[name.size()])) &&
          (longest == nullptr || name.size() > longest->size())) {
        longest = &name;
      }
    }
    return longest;
  }

  Result<> word() {
    const std::string name(rest_.begin(), std::ranges::find_if_not(rest_, in_identifier));
    double number = 0;
    std::size_t length = name.size();
    if (lower_case(name) == "true" || lower_case(name) == "false") {
      steps_.emplace_back(Value(lower_case(name) == "true" ? 1.0 : 0.0));
    } else if (const auto read = std::from_chars(rest_.begin(), rest_.end(), number);
               read.ec == std::errc()) {
      steps_.emplace_back(Value(number));
      length = read.ptr - rest_.begin();
    } else {
      const std::string typed(rest_.begin(), std::ranges::find_if(rest_, [](char c) {
                                return !in_identifier(c) && c != '-';
                              }));
      return name.empty() ? unexpected()
                          : bad_input("{} is not in the space, and text needs quotes; {}",
                                      quote(typed), suggest(typed, names_));
    }
    rest_.remove_prefix(length);
    return {};
  }

  std::string_view rest_;
  std::span<const std::string> names_;
  std::vector<Constraint::Step> steps_;
};

Result<Constraint> Constraint::parse(const std::string& text, std::span<const std::string> names) {
  constexpr std::size_t longest = 1000;
  if (text.size() > longest) {
    return bad_input("it is longer than {} characters", longest);
  }
  Constraint constraint;
  constraint.text_ = text;
  constraint.steps_ = TRY(ConstraintParser(text, names).parse());
  return constraint;
}

bool Constraint::holds(const Lookup& lookup) const {
  std::vector<Value> stack;
  for (const Step& step : steps_) {
    if (const auto* constant = std::get_if<Value>(&step)) {
      stack.push_back(*constant);
    } else if (const auto* sign = std::get_if<std::string_view>(&step)) {
      const Value right = std::move(stack.back());
      stack.pop_back();
      stack.back() = apply(*sign, stack.back(), right);
    } else if (auto value = lookup(std::get<std::size_t>(step))) {
      stack.push_back(std::move(*value));
    } else {
      return true;
    }
  }
  return number_of(stack.back()) != 0;
}

}  // namespace troupe
