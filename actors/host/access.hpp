#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/host/request.hpp"
#include "actors/host/site.hpp"
#include "messages/activity.pb.h"

namespace troupe {

/// The user's actor, or the task, that this thread is running.
struct Running {
  /// Null on a driver's or a client's thread.
  static const Running* here();

  Running(std::shared_ptr<HostAccess> its_host, ActorId its_actor, const std::string& its_label);
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  std::shared_ptr<HostAccess> host;
  ActorId actor;
  const std::string& label;
};

/// An actor host, as users' threads see it. Any thread may use it, and it may outlive the host.
class HostAccess : public std::enable_shared_from_this<HostAccess> {
public:
  /// Ids count up from `seed`, which must be far from every other host's.
  HostAccess(ActorHost host, std::shared_ptr<HostSite> site, std::uint64_t seed)
      : host_(std::move(host)), site_(std::move(site)), last_id_(seed) {}

  [[nodiscard]] const ActorHost& handle() const { return host_; }
  [[nodiscard]] HostSite& site() const { return *site_; }

  /// The calling thread runs the host itself if that is idle, which saves waking another.
  void hand_in(HostRequest request) const;
  /// To the directory.
  void tell(Parcel parcel) const {
    hand_in({HostRequest::Send{main_host, std::move(parcel), nullptr}});
  }
  /// Blocks for the Answer.
  Result<std::string> ask(HostId to, pb::Letter letter);

  /// For an actor or an object.
  std::uint64_t next_id() { return ++last_id_; }
  std::uint64_t next_call() { return ++last_call_; }
  std::shared_ptr<Callee> callee(ActorId actor, const std::string& label);
  /// Null if no thread here has a use for that actor.
  std::shared_ptr<Callee> find_callee(ActorId actor);

  /// The directory has found that call in a circle. The thread that waits for it takes the text.
  void note_deadlock(const pb::Deadlock& deadlock);
  std::optional<std::string> take_deadlock(std::uint64_t call);
  /// Blocks until one-way messages have been handled. A main host then ends the run's actors, and
  /// returns any failure of the driver's own actors that the driver has not heard of.
  Result<> finish();

  // ---- The run's workers

  void set_roster(const pb::Roster& roster);
  std::vector<std::uint64_t> roster();
  Result<std::size_t> wait_for_workers(std::size_t count, Duration limit);
  /// Blocks until the run has had a guest, and has none. It fails if none comes within the limit.
  Result<> wait_for_guests_to_leave(Duration limit);

  /// The host has ended.
  void close();
  [[nodiscard]] bool closed() const { return closed_; }

  // ---- Objects, which are in objects.cpp

  /// Takes over a reference that the directory has counted for this host.
  Hold adopt(ObjectId object);
  /// Makes another.
  Hold acquire(ObjectId object);
  /// One for each object whose id is among the bytes.
  Holds acquire_named_in(std::string_view bytes);

  /// Null unless the text is an object's id.
  Hold acquire_named(const std::string& text);
  Result<Hold> put(std::string_view bytes);
  Result<View> get(ObjectId object);
  /// Brings the object to this node, and those that it names.
  Result<> copy_here(ObjectId object);
  /// As `put` and `get`, for another process that writes or maps the object.
  Result<Hold> put_file(const Fd& file, std::uint64_t size);
  Result<ObjectCache::Content> get_file(ObjectId object);
  Object handle_for(Hold hold);
  Result<Object> open(const std::string& id);

  /// Makes a large message an object.
  Result<Cargo> pack(std::string bytes);
  /// The view may point into `cargo`. This thread keeps the objects that the message names.
  Result<View> unpack(const Cargo& cargo);
  /// Makes a large saved state an object, and returns a short text that names it in its place.
  /// `holds` gets a reference to every object that the state needs.
  Result<std::string> pack_state(std::string state, Holds& holds);
  Result<std::string> unpack_state(std::string packed);
  /// Lets go of the objects that this thread has kept on behalf of a handler.
  static void unpin_all();

  // ---- Python's tasks

  /// Gets each letter with PythonMail, and nothing for a host that has gone. It must not block.
  using PythonListener = std::function<void(HostId, std::optional<Parcel>)>;
  /// It is first told what has come so far.
  void listen_to_python(PythonListener listener);
  void tell_python(HostId from, std::optional<Parcel> parcel);
  /// They are listed and counted with the directory's own.
  void show_python_actors(pb::ActorList actors);
  pb::ActorList python_actors();
  /// It is stored with that of the C++ actors.
  void show_python_activity(pb::Activity activity);
  pb::Activity python_activity();

private:
  Hold announce(ObjectId object, std::uint64_t size, pb::PeerAddress store, const Holds& inner);
  Result<> bring(ObjectId object);
  Result<pb::PeerAddress> read_through_host(ObjectId object, const pb::ObjectSource& source);

  const ActorHost host_;
  const std::shared_ptr<HostSite> site_;
  std::atomic<std::uint64_t> last_id_;
  std::atomic<std::uint64_t> last_call_ = 0;
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;
  std::condition_variable roster_changed_;
  pb::Roster roster_;
  PythonListener python_listener_;
  std::vector<std::pair<HostId, Parcel>> python_letters_;
  pb::ActorList python_actors_;
  pb::Activity python_activity_;
  std::map<std::uint64_t, std::string> deadlocks_;
  std::map<ActorId, std::weak_ptr<Callee>> callees_;
  /// The size at which to look for those that have expired.
  std::size_t callees_limit_ = 0;
  /// The latest large message, by its hash, so that a broadcast makes one object.
  std::pair<std::uint64_t, std::weak_ptr<const ObjectId>> last_packed_;
};

}  // namespace troupe
