#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "troupe/error.hpp"

namespace troupe {

struct Address {
  static constexpr std::uint16_t default_port = 7470;

  std::string host = "127.0.0.1";
  std::uint16_t port = default_port;

  /// Reads HOST:PORT, [IPv6]:PORT or a host alone.
  static Result<Address> parse(std::string_view text, std::uint16_t port = default_port);

  [[nodiscard]] std::string text() const;
  /// Whether the host means "every interface", and so cannot be dialled from elsewhere.
  [[nodiscard]] bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  [[nodiscard]] bool is_numeric() const {
    return host.find(':') != std::string::npos ||
           host.find_first_not_of("0123456789.") == std::string::npos;
  }
  [[nodiscard]] bool is_loopback() const {
    return host.starts_with("127.") || host == "::1" || host == "localhost";
  }
};

}  // namespace troupe
