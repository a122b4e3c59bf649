#include "apps/inlining/clang_pipes.hpp"

#include <nlohmann/json.hpp>

#include <cstring>

#include "actors/base/text.hpp"

namespace troupe::inlining {
namespace {

constexpr std::size_t max_line_size = std::size_t{1} << 20;

}  // namespace

Result<std::string> ClangPipes::receive(std::string_view bytes) {
  pending_ += bytes;
  std::string answers;
  std::string_view rest = pending_;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
    const std::string_view line = rest.substr(0, end++);
    if (opened_ && line.starts_with(R"({"observation")")) {
      // The values may hold newlines, so they are read by length.
      const std::size_t size = values_.size() * sizeof(std::int64_t);
      if (rest.size() <= end + size) {
        break;
      }
      if (rest[end + size] != '\n') {
        return fail("the compiler sent a call site that does not match its list of features");
      }
      std::memcpy(values_.data(), rest.data() + end, size);
      end += size + 1;
      const std::int64_t advice = listener_.on_call_site(values_) ? 1 : 0;
      answers.append(reinterpret_cast<const char*>(&advice), sizeof advice);
    } else if (!opened_ || !line.starts_with(R"({"context")")) {
      TRY(read_header(line));
    }
    rest.remove_prefix(end);
  }
  if (rest.size() > max_line_size) {
    return fail("the compiler sent a line of over {}", format_bytes(max_line_size));
  }
  pending_.erase(0, pending_.size() - rest.size());
  return answers;
}

Result<> ClangPipes::read_header(std::string_view line) {
  std::vector<std::string> names;
  try {
    const auto header = nlohmann::json::parse(line);
    for (const auto& feature : header.at("features")) {
      names.push_back(feature.at("name"));
      if (feature.at("type") != "int64_t" || feature.at("shape") != nlohmann::json::array({1})) {
        return fail("the compiler's feature {} is not a single int64", quote(names.back()));
      }
    }
  } catch (const nlohmann::json::exception&) {
    names.clear();
  }
  if (names.empty()) {
    return fail("the compiler sent {} in place of its list of features", quote(line));
  }
  opened_ = true;
  values_.resize(names.size());
  return listener_.on_header(names);
}

}  // namespace troupe::inlining
