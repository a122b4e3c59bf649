#include "actors/store/files/tf_record.hpp"

#include <boost/crc.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace troupe {
namespace {

constexpr std::size_t length_size = 8;
constexpr std::size_t checksum_size = 4;

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.data(), bytes.size()};
}

/// CRC-32C, masked.
std::string checksum_of(std::string_view data) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(data.data(), data.size());
  return bytes_of(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

}  // namespace

void append_tf_record(std::string& out, std::string_view data) {
  const std::string length = bytes_of(std::uint64_t{data.size()});
  out.append(length).append(checksum_of(length)).append(data).append(checksum_of(data));
}

bool starts_with_tf_record(std::string_view bytes) {
  return bytes.size() >= tf_record_header_size &&
         bytes.substr(length_size, checksum_size) == checksum_of(bytes.substr(0, length_size));
}

Result<std::optional<std::string_view>> take_tf_record(std::string_view& bytes) {
  if (bytes.size() < tf_record_header_size + checksum_size) {
    return std::nullopt;
  }
  if (!starts_with_tf_record(bytes)) {
    return bad_input("a record is damaged");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > bytes.size() - tf_record_header_size - checksum_size) {
    return std::nullopt;
  }
  const std::string_view data = bytes.substr(tf_record_header_size, length);
  if (bytes.substr(tf_record_header_size + length, checksum_size) != checksum_of(data)) {
    return bad_input("a record is damaged");
  }
  bytes.remove_prefix(tf_record_header_size + length + checksum_size);
  return data;
}

}  // namespace troupe
