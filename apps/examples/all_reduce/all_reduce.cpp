// Adds up vectors around a ring. Each chunk goes round once to be summed, and once to be shared.
#include <troupe/troupe.hpp>

#include <numeric>

#include "all_reduce.pb.h"

using Ring = troupe::Interface<troupe::Once<ring::Reduce, ring::Report>, troupe::Once<ring::Chunk>>;

class Member {
public:
  explicit Member(const ring::Place& place)
      : rank_(place.rank()),
        size_(place.ring().members()),
        values_(place.ring().length(), static_cast<float>(rank_ + 1)) {}

  // It answers once its last chunk has come, and handles other messages meanwhile.
  void handle(const ring::Reduce& reduce, troupe::Context& context,
              const troupe::Responder<ring::Report>& respond) {
    next_ = context.actor<Ring>(reduce.next()).value();
    respond_ = respond;
    advance();
  }

  void handle(const ring::Chunk& chunk) {
    const std::span own = part(chunk.step() + 1);
    for (int i = 0; i < chunk.values_size(); ++i) {
      own[i] = chunk.values(i) + (chunk.step() + 1 < size_ ? own[i] : 0);
    }
    ++received_;
    advance();
  }

private:
  /// The part of the vector that this member sends at that step, and has received at the one
  /// before.
  std::span<float> part(std::size_t step) {
    const std::size_t index = (rank_ + 2 * size_ - step) % size_;
    return {values_.data() + values_.size() * index / size_,
            values_.data() + values_.size() * (index + 1) / size_};
  }

  void advance() {
    const std::uint32_t steps = 2 * (size_ - 1);
    for (; next_ && sent_ <= received_ && sent_ < steps; ++sent_) {
      ring::Chunk chunk;
      chunk.set_step(sent_);
      chunk.mutable_values()->Add(part(sent_).begin(), part(sent_).end());
      next_->send(chunk).value();
    }
    if (respond_ && received_ == steps) {
      ring::Report report;
      report.set_sum(std::accumulate(values_.begin(), values_.end(), 0.0));
      (*respond_)(report);
    }
  }

  std::uint32_t rank_, size_, sent_ = 0, received_ = 0;
  std::vector<float> values_;
  std::optional<troupe::ActorRef<Ring>> next_;
  std::optional<troupe::Responder<ring::Report>> respond_;
};

struct AllReduce {
  ring::Params params;

  troupe::Result<ring::Report> run(troupe::ActorPool& pool) const {
    std::vector<troupe::ActorRef<Ring>> members;
    ring::Place place;
    *place.mutable_ring() = params;
    for (; members.size() < params.members(); place.set_rank(place.rank() + 1)) {
      members.push_back(pool.spawn_async<Ring>("member", place));
    }
    std::vector<troupe::Future<ring::Report>> futures;
    for (ring::Reduce reduce; const auto& member : members) {
      reduce.set_next(members[(futures.size() + 1) % members.size()].address());
      futures.push_back(member.request(reduce));
    }
    const std::vector<ring::Report> reports = TROUPE_TRY(troupe::get_all(futures));
    if (std::ranges::count(reports, reports.at(0).sum(), &ring::Report::sum) != params.members()) {
      return troupe::fail("the members disagree");
    }
    return reports[0];
  }
};

TROUPE_PLUGIN(registry) {
  troupe::add_actor<Member, Ring, ring::Place>(registry, "member");
  troupe::add_driver<AllReduce, ring::Params>(registry, "all_reduce");
}
