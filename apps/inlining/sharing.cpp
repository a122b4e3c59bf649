#include "apps/inlining/sharing.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "actors/base/hash.hpp"

namespace troupe::inlining {
namespace {

constexpr std::size_t largest_table = std::size_t{1} << 30;

/// It changes with the list of modules, and with their sizes.
std::string revision_of(const CorpusDescription& corpus) {
  std::string listing;
  for (const std::string& module : corpus.modules) {
    std::error_code missing;
    listing += fmt::format("{} {}\n", module,
                           std::filesystem::file_size(corpus.file(module, ".bc"), missing));
  }
  return to_hex(sha256({listing}));
}

}  // namespace

std::optional<Sharing> Sharing::read(const CorpusDescription& corpus) {
  try {
    const auto json =
        nlohmann::json::parse(read_file(corpus.folder / file_name, largest_table).value_or(""));
    Sharing sharing;
    json.at("copies").get_to(sharing.copies_);
    return json.at("revision") == revision_of(corpus) ? std::optional(std::move(sharing))
                                                      : std::nullopt;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

Result<> Sharing::write(const CorpusDescription& corpus) const {
  auto shared = copies_;
  std::erase_if(shared, [](const auto& entry) { return entry.second < 2; });
  const nlohmann::json json{{"revision", revision_of(corpus)}, {"copies", shared}};
  return put_in_place(corpus.folder / file_name,
                      json.dump(0, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void Sharing::count(const ObjectSize& object) {
  for (const auto& [name, size] : object.shareable) {
    ++copies_[name];
  }
}

CodeSize Sharing::share_of(const ObjectSize& object) const {
  CodeSize share = object.own;
  for (const auto& [name, size] : object.shareable) {
    const auto found = copies_.find(name);
    share.add(size, found == copies_.end() ? 1 : 1.0 / std::max(1U, found->second));
  }
  return share;
}

LoneSize::LoneSize(const ObjectSize& object) : own(object.own) {
  for (const auto& [name, size] : object.shareable) {
    shareable.add(size);
  }
}

bool LoneSize::beats(const LoneSize& stock) const {
  // It must be no larger if this object alone has its inline functions, nor if another has them
  // too.
  return std::ranges::all_of(std::array{1.0, 0.5}, [&](double weight) {
    CodeSize growth = own;
    growth.add(stock.own, -1);
    growth.add(shareable, weight);
    growth.add(stock.shareable, -weight);
    // Less than this is rounding, from the unwind tables' shares.
    constexpr double least = 1e-3;
    return growth.text < -least && growth.executable < least;
  });
}

}  // namespace troupe::inlining
