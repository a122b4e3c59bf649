#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/directory/letters.hpp"

namespace troupe {

/// Knows which stores have each of a run's objects, and which hosts refer to it.
///
/// A letter that names an object carries a reference of its own. Its sender counts that before it
/// gives up its own reference, and its receiver then takes it over. The table may hear the receiver
/// first, so the count of such letters can be negative for a moment. While any reference exists,
/// some count is positive.
class ObjectTable {
public:
  explicit ObjectTable(Post post) : post_(std::move(post)) {}

  void add_host(HostId host) { stores_of_hosts_.try_emplace(host); }
  /// Names the store of that host's node.
  void set_store(HostId host, const std::string& store);
  /// Its references last a little longer, since its last letters may still be on their way.
  void remove_host(HostId host, Instant now);

  void count(HostId from, const pb::Reference& reference);
  /// Learns of the objects whose maker has died before it could speak of them.
  void note_stock(HostId from, const pb::StoreReply& stock, Instant now);
  void note_copy(HostId from, const pb::ObjectCopy& copy);
  void note_failure(HostId from, const pb::FailedCopy& failure);
  /// Answers with an ObjectSource. Each store sends one copy at a time and gets at most one, so an
  /// object that many nodes want spreads from node to node.
  void find(HostId from, std::uint64_t question, ObjectId object, Instant now);
  void tick(Instant now);
  void free_all();

  [[nodiscard]] std::size_t size() const { return objects_.size(); }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

private:
  /// The sender and the receiver of a letter. Or twice the same: a host, an object that contains
  /// the other, or a taking of stock.
  using Holder = std::pair<std::uint64_t, std::uint64_t>;

  struct Asker {
    HostId host;
    std::uint64_t question;
    Instant since;
  };

  struct Transfer {
    HostId asker;
    std::string source;
  };

  struct Entry {
    /// False while others have spoken of it, but its maker has not.
    bool made = false;
    std::uint64_t size = 0;
    std::map<Holder, std::int64_t> references;
    std::vector<ObjectId> contains;
    std::set<std::string> copies;
    /// By the store that is getting it.
    std::map<std::string, Transfer> transfers;
    std::vector<Asker> askers;
  };

  void change_count(ObjectId object, Holder holder, int change);
  void release_all(std::uint64_t holder);
  /// Answers whom it can, and frees the object if nothing refers to it.
  void review(ObjectId object);
  /// False if that asker must wait.
  bool answer(Entry& entry, const Asker& asker);
  void drop(ObjectId object, const std::string& store);
  [[nodiscard]] std::optional<HostId> host_beside(const std::string& store) const;

  Post post_;
  std::map<ObjectId, Entry> objects_;
  std::set<ObjectId> asked_for_;
  std::map<HostId, std::string> stores_of_hosts_;
  /// The holders that have gone, and until when their references last.
  std::map<std::uint64_t, Instant> departed_;
  /// The stores whose stock is to be taken once they have a host.
  std::set<std::string> unchecked_;
  std::uint64_t last_stock_taking_ = guest_bit / 2;
  std::map<std::string, pb::PeerAddress> addresses_;
  /// By store: what to drop there once it has a host again.
  std::map<std::string, std::vector<ObjectId>> undropped_;
  std::uint64_t bytes_ = 0;
};

}  // namespace troupe
