#include "actors/base/floats.hpp"
#include "actors/base/npy.hpp"
#include "apps/inlining/clang_pipes.hpp"
#include "apps/inlining/elf.hpp"
#include "apps/inlining/features.hpp"
#include "apps/inlining/policy.hpp"
#include "tests/support/property.hpp"
#include "tests/support/support.hpp"

namespace troupe::testing {
namespace {

using inlining::ClangPipes;
using inlining::Shape;
using Values = std::vector<std::int64_t>;

const std::string header = R"({"features":[{"name":"a","type":"int64_t","port":0,"shape":[1]},)"
                           R"({"name":"b","type":"int64_t","port":0,"shape":[1]}],"advice":{}})"
                           "\n{\"context\":\"\"}\n";

std::string raw(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::int64_t)};
}

std::string call_site(const Values& values) { return "{\"observation\":0}\n" + raw(values) + '\n'; }

ClangPipes comparing() {
  return ClangPipes({[](const auto&) { return Result<>(); },
                     [](std::span<const std::int64_t> values) { return values[0] > values[1]; }});
}

TEST_CASE("the channel answers alike however its stream is cut, though values hold newlines") {
  const std::string stream = header + call_site({'\n', 3}) + call_site({-1, 0x0a0a0a0a}) + header +
                             call_site({0x0a00000000000000, '\n'});
  for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
    ClangPipes pipes = comparing();
    std::string answers;
    for (std::size_t start = 0; start < stream.size(); start += piece) {
      answers += must(pipes.receive(stream.substr(start, piece)));
    }
    CHECK(answers == raw({1, 0, 1}));
  }
}

TEST_CASE("the channel names what it cannot read") {
  CHECK_MENTIONS(error_of(comparing().receive("hello\n")), "'hello' in place of its list");
  CHECK_MENTIONS(error_of(comparing().receive(call_site({1, 2}))), "in place of its list");
  CHECK_MENTIONS(error_of(comparing().receive(header + call_site({1, 2, 3}))), "does not match");
  CHECK_MENTIONS(error_of(comparing().receive(R"({"features":[{"name":"a","type":"float"}]})"
                                              "\n")),
                 "'a' is not a single int64");
}

TEST_CASE("a policy starts as the stock inliner, and can overrule it") {
  for (const auto& hidden : {std::vector<std::size_t>{}, {4}, {5, 3}}) {
    const Shape shape = Shape::standard(hidden);
    CHECK(must(Shape::parse(shape.layout())).dimension() == shape.dimension());
    std::vector<float> parameters(shape.dimension());
    shape.initialize(1, parameters);
    Normalizer normalizer;
    check_property([&](std::int64_t value, bool by_default) {
      RC_ASSERT(inlining::Policy(shape, parameters, normalizer)
                    .inlines(Values(shape.features.size(), value), by_default) == by_default);
    });
  }
  // -1 + 2 relu(log(1 + a) - 1), which is positive from a = 4.
  const Shape shape{{"a"}, {1}};
  const std::vector<float> parameters{0, 0, 1, -1, 2};
  Normalizer normalizer;
  inlining::Policy policy(shape, parameters, normalizer);
  CHECK(!policy.inlines(Values{3}, false));
  CHECK(policy.inlines(Values{4}, false));
  CHECK(policy.inlines(Values{-9}, true));
}

TEST_CASE("with the relative cost, small parameters change only the close calls") {
  const Shape shape{{"relative_cost"}, {}};
  const std::vector<float> eager{0.5F, 0};
  const std::vector<float> wary{-0.5F, 0};
  Normalizer normalizer;
  CHECK(inlining::Policy(shape, eager, normalizer).inlines(Values{150}, false));
  CHECK(!inlining::Policy(shape, eager, normalizer).inlines(Values{200}, false));
  CHECK(!inlining::Policy(shape, wary, normalizer).inlines(Values{70}, true));
  CHECK(inlining::Policy(shape, wary, normalizer).inlines(Values{50}, true));

  const auto relative_cost = inlining::Feature::named("relative_cost").compute;
  CHECK(relative_cost(5, -35) == inlining::break_even);
  CHECK(relative_cost(45, -35) == 2 * inlining::break_even);
  CHECK(relative_cost(-15'000, -35) == 0);
}

TEST_CASE("a policy file keeps its layout and its statistics exactly, and no part of it will do") {
  const TemporaryFolder folder;
  const Path file = folder.path() / "policy.npy";
  const Moments moments{3, {0.1 + 0.2}, {1e-300}};
  const std::string content = npy_header(2) + std::string(bytes_of(std::vector<float>{1, 2})) +
                              policy_note(Shape{{"a"}, {}}.layout(), as_message(moments));
  must(write_file(file, {content}));
  const auto saved = must(inlining::SavedPolicy::read(file));
  CHECK(saved.shape.features == std::vector<std::string>{"a"});
  CHECK(saved.normalizer.statistics().mean == moments.mean);
  CHECK(saved.normalizer.statistics().deviation == moments.deviation);
  for (std::size_t size = 0; size < content.size(); ++size) {
    must(write_file(file, {content.substr(0, size)}));
    CHECK(!inlining::SavedPolicy::read(file));
  }
}

TEST_CASE("an ELF file that is cut short is refused") {
  const std::string file = must(read_file("/bin/true", std::size_t{1} << 30));
  const inlining::CodeSize size = must(inlining::measure(file)).own;
  CHECK(size.executable > 0);
  CHECK(size.text > size.executable);
  for (std::size_t length = 0; length < file.size(); length += 1 + length / 8) {
    CHECK(!inlining::measure(std::string_view(file).substr(0, length)));
  }
}

}  // namespace
}  // namespace troupe::testing
