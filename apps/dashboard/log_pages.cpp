#include "apps/dashboard/log_pages.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "troupe/time.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t page_size = 32 << 10;
constexpr std::size_t most_matches = 200;
constexpr std::size_t longest_context = 300;
constexpr Duration searching_time = 250ms;

/// Without the locale, so that the compiler can vectorise it.
std::string folded(std::string text) {
  std::ranges::transform(text, text.begin(), [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c;
  });
  return text;
}

}  // namespace

Result<Json> log_page(const RunFile& log, std::optional<std::uint64_t> offset) {
  const std::uint64_t size = log.size();
  std::uint64_t start = std::min(size, offset.value_or(size - std::min(size, page_size)));
  // One byte more shows whether a line begins there.
  const std::uint64_t lead = start > 0 ? 1 : 0;
  std::string text = size == 0 ? "" : TRY(log.read(start - lead, page_size + lead)).data();
  if (const std::size_t line = text.find('\n') + 1; lead > 0 && !text.empty()) {
    const std::size_t skipped = line > 0 && line < text.size() ? line : lead;
    text.erase(0, skipped);
    start += skipped - lead;
  }
  if (const std::size_t whole = text.rfind('\n') + 1; start + text.size() < size && whole > 0) {
    text.resize(whole);
  }
  return Json{{"text", text}, {"offset", start}, {"end", start + text.size()}, {"size", size}};
}

Result<Json> search_log(const RunFile& log, const std::string& text, std::uint64_t offset) {
  const std::string wanted = folded(text);
  const std::uint64_t size = log.size();
  const Instant deadline = Clock::now() + searching_time;
  Json matches = Json::array();
  while (offset < size && matches.size() < most_matches && Clock::now() < deadline) {
    const pb::Chunk chunk = TRY(log.read(offset));
    const std::string_view piece = chunk.data();
    const std::string plain = folded(chunk.data());
    // The next piece begins with the line that this one cuts, or overlaps it if there is but one.
    std::size_t end = piece.size() < piece_size ? piece.size() : piece.rfind('\n') + 1;
    end = end > 0 ? end : piece.size() - std::min(piece.size(), wanted.size() - 1);
    std::size_t from = 0;
    while (from < end && matches.size() < most_matches) {
      const void* hit =
          ::memmem(plain.data() + from, plain.size() - from, wanted.data(), wanted.size());
      const auto at = hit == nullptr
                          ? end
                          : static_cast<std::size_t>(static_cast<const char*>(hit) - plain.data());
      if (at >= end) {
        from = end;
        break;
      }
      const std::size_t line =
          std::max(piece.rfind('\n', at) + 1, at - std::min(at, longest_context));
      from = std::min(piece.find('\n', at), piece.size());
      matches.push_back({{"offset", offset + line},
                         {"text", piece.substr(line, std::min(from - std::min(from, line),
                                                              2 * longest_context))}});
      from = std::min(from + 1, piece.size());
    }
    offset = piece.empty() ? size : offset + from;
  }
  return Json{{"matches", std::move(matches)}, {"end", std::min(offset, size)}, {"size", size}};
}

}  // namespace troupe
