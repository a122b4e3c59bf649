#include "actors/scheduler/fitting.hpp"

#include <algorithm>

namespace troupe {
namespace {

/// One demand may take the node that another needs, so the search backtracks, at most this often.
constexpr int max_retreats = 10'000;

std::string_view slice_of(const pb::NodeInfo& node) {
  const auto found = node.labels().find("slice");
  return found == node.labels().end() ? std::string_view() : found->second;
}

class Search {
public:
  Search(const pb::AllocationRequest& request, std::vector<Offer> offers)
      : request_(request), offers_(std::move(offers)) {}

  bool meet_least() {
    std::vector<std::uint32_t> needs;
    for (int demand = 0; demand < request_.demands_size(); ++demand) {
      needs.insert(needs.end(), request_.demands(demand).min_nodes(), demand);
      if (!enough_offers(request_.demands(demand))) {
        return false;
      }
    }
    std::size_t from = 0;
    for (int retreats = 0; shares_.size() < needs.size();) {
      if (take_next(needs[shares_.size()], from)) {
        const bool same =
            shares_.size() < needs.size() && needs[shares_.size()] == shares_.back().demand;
        from = same ? shares_.back().offer + 1 : 0;
      } else if (shares_.empty() || ++retreats > max_retreats) {
        return false;
      } else {
        from = shares_.back().offer + 1;
        give_back();
      }
    }
    return true;
  }

  void add_extras() {
    for (int demand = 0; demand < request_.demands_size(); ++demand) {
      const pb::Demand& wanted = request_.demands(demand);
      const std::size_t before = shares_.size();
      for (auto count = wanted.min_nodes(); count < wanted.max_nodes(); ++count) {
        if (!take_next(demand, latest(demand)->offer + 1)) {
          break;
        }
      }
      for (auto extra = (shares_.size() - before) % std::max(1U, wanted.unit()); extra > 0;
           --extra) {
        give_back();
      }
    }
  }

  std::vector<Share> take_shares() { return std::move(shares_); }

private:
  void give_back() {
    offers_[shares_.back().offer].room += shares_.back().room;
    shares_.pop_back();
  }

  [[nodiscard]] bool enough_offers(const pb::Demand& demand) const {
    std::uint32_t count = 0;
    for (auto offer = offers_.begin(); offer != offers_.end() && count < demand.min_nodes();
         ++offer) {
      count += carve(demand.resources(), *offer->node, offer->room) ? 1 : 0;
    }
    return count == demand.min_nodes();
  }

  [[nodiscard]] const Share* latest(std::uint32_t demand) const {
    const auto found = std::ranges::find(shares_.rbegin(), shares_.rend(), demand, &Share::demand);
    return found == shares_.rend() ? nullptr : &*found;
  }

  /// The nodes of a demand with a topology must be wired to each other.
  bool take_next(std::uint32_t demand, std::size_t from) {
    const pb::Resources& wanted = request_.demands(static_cast<int>(demand)).resources();
    const Share* fellow = wanted.has_topology() ? latest(demand) : nullptr;
    for (std::size_t offer = from; offer < offers_.size(); ++offer) {
      auto& [node, room] = offers_[offer];
      const auto part = carve(wanted, *node, room);
      if (part &&
          (fellow == nullptr || slice_of(*node) == slice_of(*offers_[fellow->offer].node))) {
        room -= *part;
        shares_.push_back({offer, demand, *part});
        return true;
      }
    }
    return false;
  }

  const pb::AllocationRequest& request_;
  std::vector<Offer> offers_;
  std::vector<Share> shares_;
};

}  // namespace

std::optional<std::vector<Share>> fit(const pb::AllocationRequest& request,
                                      std::vector<Offer> offers, bool generous) {
  Search search(request, std::move(offers));
  if (!search.meet_least()) {
    return std::nullopt;
  }
  if (generous) {
    search.add_extras();
  }
  return search.take_shares();
}

}  // namespace troupe
