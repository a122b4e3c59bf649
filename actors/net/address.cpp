#include "actors/net/address.hpp"

#include <algorithm>
#include <charconv>

#include "actors/base/text.hpp"

namespace troupe {

Result<Address> Address::parse(std::string_view text, std::uint16_t port) {
  const auto invalid = [&] {
    return bad_input("{} is not an address; write HOST:PORT, such as 127.0.0.1:7470 or [::1]:7470",
                     quote(text));
  };
  Address address{.port = port};
  std::string_view host = text;
  const std::size_t colon = text.rfind(':');
  const bool has_port =
      text.starts_with('[') ? !text.ends_with(']') : std::ranges::count(text, ':') == 1;
  if (has_port) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + (colon + 1), end, address.port);
    if (error != std::errc() || stop != end) {
      return invalid();
    }
    host = text.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (host.find_first_not_of("0123456789") == std::string_view::npos ||
      host.find_first_of("[]/ ") != std::string_view::npos) {
    return invalid();
  }
  address.host = host;
  return address;
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace troupe
