#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "actors/directory/letters.hpp"
#include "actors/directory/object_table.hpp"
#include "actors/directory/wait_graph.hpp"
#include "actors/directory/worker_table.hpp"
#include "messages/activity.pb.h"

namespace troupe {

/// Knows where each of a run's users' actors is, and keeps its saved state. It alone decides when
/// an actor starts, restarts or ends. Calls go from host to host, and not through it.
class Directory {
public:
  /// None of these may call back into the directory before it returns.
  struct Outputs {
    Post post;
    std::function<void(pb::WorkerWish)> wish;
    /// For the user.
    std::function<void(std::string)> notify;
    /// Puts a durable actor's state into the run's checkpoint. `note_stored` follows.
    std::function<void(ActorId, std::string)> store;
  };

  explicit Directory(Outputs outputs);

  /// Sets the time of the events that follow.
  void set_time(Instant now) { now_ = now; }

  void add_worker(const pb::WorkerUp& up, HostId host);
  void remove_worker(const pb::WorkerDown& down);
  /// The actors that a guest has spawned end with it.
  void remove_guest(HostId host);
  void take(HostId from, Parcel parcel);
  void note_stored(ActorId actor);
  void tick();
  /// Ends every actor, and frees every object once they have been destroyed.
  void end_all();

  /// Whether some host may still have an actor.
  [[nodiscard]] bool has_residents() const { return residents_ > 0; }
  [[nodiscard]] pb::ActorList list(ActorId after) const;
  /// Those that it knows, and the latest that it has forgotten.
  void add_actors_to(pb::Activity& activity) const;
  [[nodiscard]] pb::ActorTotals totals() const;

private:
  struct HostInfo {
    std::string node;
    std::uint32_t pid = 0;
  };

  struct Entry {
    /// With its latest state.
    pb::ActorSpec spec;
    Holds held_by_params;
    Holds held_by_state;
    /// Where it stands, as its subscribers have been told.
    pb::ActorNews news;
    std::vector<HostId> subscribers;
    /// The host of its spawner, while that has a handle.
    std::optional<HostId> owner;
    HostId spawner = 0;
    std::set<ActorId> children;
    WorkerTable::Position position;
    /// From the order to create it until it is known to be destroyed.
    std::optional<HostId> resides_at;
    /// Where it last took calls.
    HostInfo last_place;
    /// When it has been restarted for a crash that it may have caused.
    std::vector<Instant> charges;
    std::uint32_t queued = 0;
    /// How often in a row it has lost its process before its constructor had returned.
    std::uint8_t lost_starts = 0;

    /// It has state that no `save` hook would bring back.
    bool unsaved = false;
  };

  /// What must not be sent about a durable actor until its state is on disk.
  struct Storing {
    using Parcels = std::vector<std::pair<HostId, Parcel>>;
    Parcels after_this_write;
    /// Set if it has changed again since that write began.
    std::optional<Parcels> after_the_next;
  };

  struct Early {
    HostId from;
    Parcel parcel;
    Instant since;
  };

  void take_about_actor(HostId from, Parcel& parcel);
  void spawn(HostId from, Parcel& parcel);
  /// These three letters may name an actor that the directory has not heard of yet.
  void take_about(ActorId actor, HostId from, Parcel& parcel);
  void commit(Entry& entry, Parcel& parcel);
  void take_end(Entry& entry, const pb::EndActor& request);
  void find_name(HostId from, const pb::Letter& letter);
  void take_waiting(HostId from, const pb::Waiting& waiting);
  void note_relay(HostId one, HostId other);

  [[nodiscard]] pb::ActorList::Entry describe(const Entry& entry) const;

  void greet(HostId host);
  void remove_host(HostId host);
  void announce_roster();
  void tell_roster(HostId host);
  void place(ActorId actor);
  void place_all();
  /// `whereabouts` names the actor whose code has crashed, for the others.
  void lose(Entry& entry, const pb::WorkerDown& down, const std::string& whereabouts);
  void end(ActorId actor, const Error& why, bool failed);
  void end_one(Entry& entry, const Error& why, bool failed);
  void end_children(Entry& entry, std::string_view what_happened);
  void note_destroyed(Entry& entry);
  void forget_if_done(ActorId actor);

  Entry* find(ActorId actor);
  /// Null unless that is the actor's present incarnation, on that host.
  Entry* find(const pb::ActorLife& life, HostId host);
  void announce(Entry& entry);
  void post_about(ActorId actor, HostId to, Parcel parcel);

  Outputs outputs_;
  Instant now_;
  WorkerTable workers_;
  ObjectTable objects_;
  WaitGraph waits_;
  std::map<ActorId, Entry> actors_;
  std::map<std::string, ActorId> names_;
  /// In the order in which they came.
  std::vector<ActorId> unplaced_;
  std::map<ActorId, Storing> storing_;
  std::multimap<ActorId, Early> early_;
  /// How the latest actors to be forgotten had ended.
  std::map<ActorId, pb::ActorNews> ends_;
  /// The same actors, oldest first. Those that are not to be shown have no type.
  std::deque<pb::ActorList::Entry> forgotten_;
  /// The hosts that have been written to, and so know of the directory.
  std::map<HostId, HostInfo> hosts_;
  /// Without the workers.
  pb::Roster roster_;
  std::size_t residents_ = 0;
  bool ending_ = false;
  pb::ActorTotals totals_;
};

}  // namespace troupe
