#include "actors/experiment/scalar_rows.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstdint>
#include <vector>

#include "actors/base/csv.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/sweep.hpp"

namespace troupe {

std::string row_of(const pb::Scalar& scalar) {
  return fmt::format("{},{},{:.3f},{},{}\n", scalar.has_trial() ? JobId::of(scalar).name() : "",
                     scalar.has_step() ? fmt::format("{}", scalar.step()) : "", scalar.time(),
                     csv_field(replace_all(scalar.name(), "\n", " "), true), scalar.value());
}

std::optional<pb::Scalar> scalar_in_row(std::string_view row) {
  const std::vector<std::string> cells = csv_cells(row);
  const auto value = cells.size() == 5 ? parse_number(cells[4]) : std::nullopt;
  if (!value) {
    return std::nullopt;
  }
  pb::Scalar scalar;
  if (const auto job = JobId::parse(cells[0])) {
    job->write_to(scalar);
  }
  if (const auto step = parse_number(cells[1])) {
    scalar.set_step(*step);
  }
  scalar.set_time(parse_number(cells[2]).value_or(0));
  scalar.set_name(cells[3].substr(cells[3].starts_with('\'') ? 1 : 0));
  scalar.set_value(*value);
  return scalar;
}

std::string name_for_rank(const std::string& name, std::uint32_t rank) {
  return rank == 0 ? name : fmt::format("rank{}/{}", rank, name);
}

std::uint32_t rank_in_name(std::string_view name) {
  constexpr std::string_view prefix = "rank";
  std::uint32_t rank = 0;
  if (name.starts_with(prefix)) {
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), rank);
  }
  return name.starts_with(name_for_rank("", rank)) ? rank : 0;
}

}  // namespace troupe
