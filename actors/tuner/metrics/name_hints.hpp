#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace troupe {

/// Collects the names that do come with numbers, to offer when the wanted one never does.
class NameHints {
public:
  void read_line(std::string_view line);
  /// A name with only whole numbers is more likely a setting than a metric.
  void add(const std::string& name, bool has_fraction = true);

  /// The likeliest few, as "acc, val loss". Empty if there are none.
  [[nodiscard]] std::string list(const std::string& wanted) const;

private:
  struct Seen {
    bool has_fraction = false;
    std::uint64_t turn = 0;
  };

  std::map<std::string, Seen> names_;
  std::uint64_t turn_ = 0;
};

}  // namespace troupe
