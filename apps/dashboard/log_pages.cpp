#include "apps/dashboard/log_pages.hpp"

#include <re2/re2.h>

#include <nlohmann/json.hpp>

#include <algorithm>

#include "actors/base/text.hpp"
#include "troupe/time.hpp"

namespace troupe {
namespace {

constexpr std::uint64_t page_size = 32 << 10;
constexpr std::size_t most_matches = 200;
constexpr std::size_t longest_context = 300;
constexpr Duration searching_time = 250ms;

/// Matches the text even if a terminal's codes, such as for colours, come between its characters.
std::string pattern_for(const std::string& text) {
  std::string pattern;
  for (const char byte : text) {
    const bool continues_a_character = (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
    pattern += pattern.empty() || continues_a_character ? "" : R"((?:\x1b\[[0-9;?]*[@-~])*)";
    pattern += RE2::QuoteMeta(std::string(1, byte));
  }
  return pattern;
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

Result<Json> log_around(const RunFile& log, std::uint64_t offset) {
  constexpr std::uint64_t most_before = 4096;
  const std::uint64_t size = log.size();
  offset = std::min(offset, size);
  const std::uint64_t start = offset - std::min(offset, most_before);
  std::string text = size == 0 ? "" : TRY(log.read(start, page_size)).data();
  std::string before = text.substr(0, offset - start);
  text.erase(0, before.size());
  before.erase(0, start > 0 ? before.find('\n') + 1 : 0);
  if (const std::size_t whole = text.rfind('\n') + 1; offset + text.size() < size && whole > 0) {
    text.resize(whole);
  }
  return Json{{"before", before},
              {"text", text},
              {"offset", offset - before.size()},
              {"end", offset + text.size()},
              {"size", size}};
}

Result<Json> search_log(const RunFile& log, const std::string& text, std::uint64_t offset) {
  RE2::Options options(RE2::Quiet);
  options.set_case_sensitive(false);
  const RE2 wanted(pattern_for(text), options);
  if (!wanted.ok()) {
    return bad_input("cannot search for {}: {}", quote(text), wanted.error());
  }
  const std::uint64_t size = log.size();
  const Instant deadline = Clock::now() + searching_time;
  Json matches = Json::array();
  while (offset < size && matches.size() < most_matches && Clock::now() < deadline) {
    const pb::Chunk chunk = TRY(log.read(offset));
    const std::string_view piece = chunk.data();
    // The next piece begins with the line that this one cuts, or overlaps it if there is but one.
    // In another case, a letter may take three times the bytes.
    std::size_t end = piece.size() < piece_size ? piece.size() : piece.rfind('\n') + 1;
    end = end > 0 ? end : piece.size() - std::min(piece.size() / 2, 3 * text.size());
    std::size_t from = 0;
    while (from < end && matches.size() < most_matches) {
      re2::StringPiece hit;
      const bool found = wanted.Match(chunk.data(), from, piece.size(), RE2::UNANCHORED, &hit, 1);
      const auto at = found ? static_cast<std::size_t>(hit.data() - piece.data()) : end;
      if (at >= end) {
        from = end;
        break;
      }
      // Of a progress bar's line, only the state that has the match.
      const std::size_t earliest = at - std::min(at, longest_context);
      const std::size_t start =
          earliest + (piece.substr(earliest, at - earliest).find_last_of("\r\n") + 1);
      const std::string_view line = piece.substr(start, 2 * longest_context + hit.size());
      matches.push_back(
          {{"offset", offset + start}, {"text", line.substr(0, line.find_first_of("\r\n"))}});
      from = std::min(piece.find('\n', at), piece.size() - 1) + 1;
    }
    offset = piece.empty() ? size : offset + from;
  }
  return Json{{"matches", std::move(matches)}, {"end", std::min(offset, size)}, {"size", size}};
}

}  // namespace troupe
