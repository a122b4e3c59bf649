#include <cmath>

#include "actors/base/floats.hpp"
#include "actors/base/npy.hpp"
#include "actors/base/text.hpp"
#include "actors/base/yaml.hpp"
#include "actors/net/address.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

std::string npy(std::string_view type, std::string_view order, std::string_view shape,
                std::string_view data) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type, order, shape);
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) + '\0' + header +
         std::string(data);
}

TEST_CASE("numbers are read as people write them") {
  CHECK(parse_number("1e-3") == 0.001);
  CHECK(parse_number("1_000") == 1000);
  CHECK(parse_number("+.5") == 0.5);
  CHECK(parse_number("010") == 10);
  CHECK(std::isnan(parse_number("NaN").value_or(0)));
  for (const char* text : {"", "1,000", "_1", "1_", "1__0", "0.5x", "+-1", "1 2"}) {
    CHECK_MESSAGE(!parse_number(text), text);
  }
  CHECK(parse_seconds("90") == 90);
  CHECK(parse_seconds("250ms") == 0.25);
  CHECK(parse_seconds("1.5 m") == 90);
  CHECK(!parse_seconds("soon"));
}

TEST_CASE("YAML that is written reads back the same, and plain values keep their spelling") {
  const yaml::Node node = must(yaml::parse(
      "\xEF\xBB\xBF"
      R"({rate: 1e-3, quoted: "1", lines: "a\nb", "odd: key": [é, ~, [], {}, {x: '${y}'}]})",
      "test.yaml"));
  const std::string text = must(yaml::as_yaml(node));
  CHECK(text.starts_with("rate: 1e-3\nquoted: \"1\"\n"));
  CHECK(yaml::as_json(must(yaml::parse(text, "again.yaml"))) == yaml::as_json(node));
  CHECK_MENTIONS(
      error_of(yaml::as_yaml({.kind = yaml::Node::Kind::scalar, .where = "", .text = "\xFF"})),
      "not UTF-8");
}

TEST_CASE("suggestions name a close word, or else all of them") {
  const std::vector<std::string> known{"sigma", "shaping", "population"};
  CHECK(suggest("simga", known) == "did you mean 'sigma'?");
  CHECK(suggest("population_size", known) == "did you mean 'population'?");
  CHECK(suggest("zzz", known) == "use one of: sigma, shaping, population");
}

TEST_CASE("addresses") {
  for (const char* text : {"node7:81", "10.1.2.3:0", "[::1]:7470"}) {
    CHECK(must(Address::parse(text)).text() == text);
  }
  CHECK(must(Address::parse("node7")).text() == "node7:7470");
  CHECK(must(Address::parse("::1")).text() == "[::1]:7470");
  for (const char* text : {"", "7470", ":80", "a:", "a:70000", "a:b", "[::1", "http://a:1"}) {
    CHECK_MESSAGE(!Address::parse(text), text);
  }
}

TEST_CASE("npy files") {
  using Floats = std::vector<float>;
  const Floats values{1.5F, -2, 0};
  CHECK(must(parse_npy(npy_header(3) + std::string(bytes_of(values)))) == values);
  CHECK(must(parse_npy(npy(">i2", "False", "(2,)", "\x01\x02\xff\xfe"))) == Floats{258, -2});
  CHECK(must(parse_npy(npy("<f2", "False", "(1,)", "\x01\xbc"))) == Floats{-1.0009765625F});
  CHECK(must(parse_npy(npy("|u1", "True", "(2, 3)", "\1\4\2\5\3\6"))) == Floats{1, 2, 3, 4, 5, 6});

  CHECK_MENTIONS(error_of(parse_npy("PK\3\4 an archive")), "not numpy.savez");
  CHECK_MENTIONS(error_of(parse_npy(npy("|O", "False", "(1,)", "x"))), "not floats or integers");
  CHECK_MENTIONS(error_of(parse_npy(npy("<f4", "False", "(4294967296, 4294967296)", ""))),
                 "shorter");
  CHECK_MENTIONS(error_of(parse_npy(npy("<f4", "False", "(1,)", "\xff\xff\xff\x7f"))),
                 "not a finite");
  const std::string whole = npy_header(3) + std::string(bytes_of(values));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK(!parse_npy(whole.substr(0, size)));
  }
}

}  // namespace
}  // namespace troupe::testing
