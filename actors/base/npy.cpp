#include "actors/base/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "actors/base/floats.hpp"
#include "actors/base/text.hpp"

namespace troupe {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// What follows `'key':` in the header's Python dictionary.
std::string_view entry(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(fmt::format("'{}':", key));
  return at == std::string_view::npos ? "" : trim(header.substr(at + key.size() + 3));
}

Result<std::vector<std::size_t>> parse_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) {
    return fail("its header has no shape");
  }
  std::vector<std::size_t> shape;
  for (text = trim(text.substr(1, close - 1)); !text.empty();) {
    std::size_t length = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), length).ec != std::errc()) {
      return fail("its header has a damaged shape");
    }
    shape.push_back(length);
    const std::size_t comma = text.find(',');
    text = comma == std::string_view::npos ? "" : trim(text.substr(comma + 1));
  }
  return shape;
}

template <class T>
float convert(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<float>(value);
}

float convert_half(const char* bytes) {
  return from_half(static_cast<std::uint16_t>(convert<std::uint16_t>(bytes)));
}

struct Element {
  std::string_view code;
  std::size_t size;
  float (*convert)(const char*);
};

constexpr std::array<Element, 11> elements{{
    {"f2", 2, convert_half},
    {"f4", 4, convert<float>},
    {"f8", 8, convert<double>},
    {"i1", 1, convert<std::int8_t>},
    {"i2", 2, convert<std::int16_t>},
    {"i4", 4, convert<std::int32_t>},
    {"i8", 8, convert<std::int64_t>},
    {"u1", 1, convert<std::uint8_t>},
    {"u2", 2, convert<std::uint16_t>},
    {"u4", 4, convert<std::uint32_t>},
    {"u8", 8, convert<std::uint64_t>},
}};

/// Where element `index` of the row-major order lies in a column-major array of `count`.
std::size_t column_major(std::size_t index, const std::vector<std::size_t>& shape,
                         std::size_t count) {
  std::size_t position = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    count /= shape[axis];
    position += index % shape[axis] * count;
    index /= shape[axis];
  }
  return position;
}

std::string header_for(std::string_view type, std::string_view shape) {
  constexpr std::size_t dictionary_size = 118;
  const std::string dictionary =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type, shape);
  return std::string(magic) + std::string{1, 0, dictionary_size, 0} +
         fmt::format("{:<{}}\n", dictionary, dictionary_size - 1);
}

struct Array {
  std::string_view header;
  std::string_view data;
};

Result<Array> split_array(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < 12) {
    return fail("it is not a .npy file; write it with numpy.save{}",
                file.starts_with("PK") ? ", not numpy.savez or torch.save" : "");
  }
  const std::size_t length_size = file[6] == 1 ? 2 : 4;
  std::uint32_t header_size = 0;
  std::memcpy(&header_size, file.data() + 8, length_size);
  file.remove_prefix(8 + length_size);
  if (header_size > file.size()) {
    return fail("it ends inside its header");
  }
  return Array{file.substr(0, header_size), file.substr(header_size)};
}

}  // namespace

std::string npy_header(std::size_t count) { return header_for("<f4", fmt::format("{},", count)); }

std::string npy_note(std::string_view text) {
  return header_for(fmt::format("|S{}", text.size()), "") + std::string(text);
}

Result<std::vector<float>> parse_npy(std::string_view file, std::string* note) {
  const auto [header, data] = TRY(split_array(file));
  const std::string_view type = entry(header, "descr");
  const auto* element = std::ranges::find_if(elements, [&](const Element& known) {
    return type.size() > 4 && type.substr(2, 2) == known.code && type[4] == '\'';
  });
  if (element == elements.end()) {
    return fail("it holds {}, not floats or integers", quote(type.substr(0, type.find(','))));
  }
  const auto shape = TRY(parse_shape(entry(header, "shape")));
  std::size_t count = 1;
  bool overflowed = false;
  for (const std::size_t length : shape) {
    overflowed |= __builtin_mul_overflow(count, length, &count);
  }
  if (overflowed || count > data.size() / element->size) {
    return fail("it is shorter than its header says");
  }
  if (const std::string_view rest = data.substr(count * element->size); !rest.empty()) {
    const auto second = split_array(rest);
    if (note == nullptr || !second ||
        !entry(second->header, "descr").starts_with(fmt::format("'|S{}'", second->data.size()))) {
      return fail("its length does not match its header");
    }
    *note = second->data;
  }

  const bool transposed = entry(header, "fortran_order").starts_with("True");
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::array<char, 8> bytes{};
    const std::size_t position = transposed ? column_major(i, shape, count) : i;
    std::copy_n(data.data() + position * element->size, element->size, bytes.data());
    if (type[1] == '>') {
      std::reverse(bytes.data(), bytes.data() + element->size);
    }
    values[i] = element->convert(bytes.data());
    if (!std::isfinite(values[i])) {
      return fail("its value at index {} is not a finite float32", i);
    }
  }
  return values;
}

}  // namespace troupe
