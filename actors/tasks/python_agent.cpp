#include "actors/tasks/python_agent.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "actors/base/text.hpp"
#include "actors/process/memory_guard.hpp"
#include "actors/tasks/object_channel.hpp"
#include "troupe/actor.hpp"

namespace troupe {
namespace {

constexpr Duration between_memory_checks = 100ms;
/// What a task asks for is beyond what its interpreter needs anyway.
constexpr std::uint64_t interpreter_memory = std::uint64_t{32} << 20;
constexpr std::size_t longest_line = 65536;
constexpr Duration admission_pause = 100ms;

std::string_view read_some(const Fd& from, bool& ended) {
  static thread_local std::vector<char> buffer(std::size_t{256} << 10);
  const ssize_t count = ::read(from.get(), buffer.data(), buffer.size());
  ended = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

constexpr std::uint64_t output_mark = std::uint64_t{1} << 32;

epoll_event event_for(int descriptor, std::uint32_t events, bool is_output = false) {
  return {events, {.u64 = static_cast<std::uint32_t>(descriptor) | (is_output ? output_mark : 0)}};
}

class AgentActor {
public:
  explicit AgentActor(const pb::PythonHello& hello)
      : agent_(PythonAgent::open(Running::here()->host, "", hello).value()),
        thread_([this](const std::stop_token& token) {
          agent_->relay([&] { return token.stop_requested(); });
        }) {}

private:
  std::unique_ptr<PythonAgent> agent_;
  std::jthread thread_;
};

}  // namespace

void register_python_agent(Registry& registry) {
  add_actor<AgentActor, Interface<>, pb::PythonHello>(registry, python_agent_type);
}

Result<std::unique_ptr<PythonAgent>> PythonAgent::open(std::shared_ptr<HostAccess> host,
                                                       const std::string& name,
                                                       pb::PythonHello hello) {
  // A script dials the first as soon as it is there, and then takes the second for granted.
  const std::string own = name.empty() ? TRY(listen_locally()).name : name;
  LocalSocket object_socket = TRY(listen_locally("object" + own.substr(own.find('-'))));
  LocalSocket socket = TRY(listen_locally(own));
  hello.set_node(node_of(host->site().setup()));
  hello.set_address(host->site().setup().address());
  auto agent =
      std::make_unique<PythonAgent>(std::move(host), std::move(socket), std::move(object_socket));
  *agent->tell(0).mutable_hello() = std::move(hello);
  return agent;
}

PythonAgent::PythonAgent(std::shared_ptr<HostAccess> host, LocalSocket socket,
                         LocalSocket object_socket)
    : host_(std::move(host)),
      socket_(std::move(socket)),
      object_socket_(std::move(object_socket)),
      poller_(::epoll_create1(EPOLL_CLOEXEC)),
      memory_kills_(memory_kills_nearby()) {
  watch(socket_.fd.get(), [this] { admit_callers(); });
  watch(object_socket_.fd.get(), [this] { admit_object_callers(); });
  watch(errands_->fd(), [] {});
}

// ---- The loop

void PythonAgent::watch(int descriptor, std::function<void()> handler, bool is_output) {
  epoll_event event = event_for(descriptor, EPOLLIN, is_output);
  ::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, descriptor, &event);
  handlers_[descriptor] = std::move(handler);
}

void PythonAgent::unwatch(Fd& descriptor) {
  ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, descriptor.get(), nullptr);
  handlers_.erase(descriptor.get());
  descriptor.close();
}

pb::PythonMail::Item& PythonAgent::tell(std::uint64_t peer) {
  pb::PythonMail::Item& item = *news_.mail.add_items();
  item.set_peer(peer);
  return item;
}

AgentMail PythonAgent::wait(Instant until) {
  std::array<epoll_event, 64> events;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int count = ::epoll_wait(poller_.get(), events.data(), events.size(),
                                 news_.mail.items().empty() ? milliseconds_until(until) : 0);
  const std::span ready = std::span(events).first(std::max(count, 0));
  // What a task has printed should be shown before its result ends a notebook's cell.
  std::ranges::partition(ready,
                         [](const epoll_event& event) { return event.data.u64 >= output_mark; });
  for (const epoll_event& event : ready) {
    if (const auto found = handlers_.find(static_cast<int>(event.data.u64 % output_mark));
        found != handlers_.end()) {
      // A copy, as it may remove itself.
      const std::function<void()> handler = found->second;
      handler();
    }
  }
  if (admit_again_ != Instant::max() && Clock::now() > admit_again_) {
    set_admitting(true);
    admit_object_callers();
  }
  errands_->run();
  enforce_memory_limits();
  if (!stored_.holds.empty()) {
    stored_.mail.MergeFrom(news_.mail);
    news_ = std::exchange(stored_, {});
  }
  return std::exchange(news_, {});
}

void PythonAgent::take(pb::PythonMail& orders) {
  for (pb::PythonMail::Item& order : *orders.mutable_items()) {
    const std::uint64_t number = order.peer();
    if (order.has_start()) {
      if (const Result<> started = without_throwing([&] { return start(number, order.start()); });
          !started) {
        end(number,
            started.error().fault == Fault::bad_input ? pb::PythonExit::NOT_STARTED
                                                      : pb::PythonExit::SHORTAGE,
            "could not start: " + started.error().text());
      }
    } else if (const auto peer = peers_.find(number); peer != peers_.end() && order.has_kill()) {
      kill(number, peer->second);
    } else if (peer != peers_.end()) {
      peer->second.unsent.push_back(std::move(*order.mutable_frames()));
      peer->second.awaits_room ? void() : write(peer->second);
    }
  }
}

void PythonAgent::relay(const std::function<bool()>& stop) {
  host_->listen_to_python(
      [this, errands = errands_](HostId /*from*/, std::optional<Parcel> parcel) {
        if (parcel) {
          errands->post([this, bytes = std::move(*parcel->letter.mutable_python())] {
            pb::PythonMail orders;
            orders.ParseFromString(bytes) ? take(orders) : void();
          });
        }
      });
  while (!stop() && !host_->closed()) {
    if (AgentMail news = wait(Clock::now() + 50ms); !news.mail.items().empty()) {
      Parcel parcel{{}, std::move(news.holds)};
      parcel.letter.set_python(news.mail.SerializeAsString());
      host_->tell(std::move(parcel));
    }
  }
}

// ---- Sockets and pipes

Fd PythonAgent::admit(const LocalSocket& socket) {
  while (Fd caller{::accept4(socket.fd.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (is_own_user(caller.get())) {
      return caller;
    }
  }
  if (errno != EAGAIN) {
    set_admitting(false);
  }
  return {};
}

void PythonAgent::set_admitting(bool admitting) {
  admit_again_ = admitting ? Instant::max() : Clock::now() + admission_pause;
  for (const int descriptor : {socket_.fd.get(), object_socket_.fd.get()}) {
    epoll_event event = event_for(descriptor, admitting ? std::uint32_t{EPOLLIN} : 0U);
    ::epoll_ctl(poller_.get(), EPOLL_CTL_MOD, descriptor, &event);
  }
}

void PythonAgent::admit_callers() {
  while (Fd caller = admit(socket_)) {
    add_peer(++last_caller_, std::move(caller));
  }
}

void PythonAgent::admit_object_callers() {
  const auto stored = [this, errands = errands_](std::uint64_t maker, Hold hold) {
    errands->post([this, maker, hold = std::move(hold)] {
      pb::PythonMail::Item& item = *stored_.mail.add_items();
      item.set_peer(maker);
      item.set_stored(*hold);
      stored_.holds.push_back(hold);
    });
  };
  for (;; object_caller_ = nullptr) {
    if (!object_caller_) {
      Fd caller = admit(object_socket_);
      if (!caller) {
        return;
      }
      object_caller_ = std::make_shared<Fd>(std::move(caller));
    }
    try {
      std::thread([socket = object_caller_, host = host_, stored] {
        serve_objects(std::move(*socket), host, stored);
      }).detach();
    } catch (const std::system_error&) {
      return set_admitting(false);
    }
  }
}

void PythonAgent::add_peer(std::uint64_t number, Fd socket) {
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  watch(socket.get(), [this, number] {
    if (Peer& peer = peers_.at(number); !peer.unsent.empty()) {
      write(peer);
    }
    read_frames(number);
  });
  peers_[number].socket = std::move(socket);
}

void PythonAgent::read_frames(std::uint64_t number) {
  Peer& peer = peers_.at(number);
  bool ended = false;
  const std::string_view bytes = peer.socket ? read_some(peer.socket, ended) : "";
  if (!bytes.empty()) {
    tell(number).set_frames(bytes.data(), bytes.size());
  } else if (ended) {
    unwatch(peer.socket);
    // The forker says how a worker has ended. One that has only closed its socket is of no use.
    kill(number, peer);
  }
}

void PythonAgent::read_output(std::uint64_t number, std::size_t stream) {
  auto& [pipe, unfinished] = peers_.at(number).streams.at(stream);
  bool ended = !pipe;
  const std::string_view bytes = pipe ? read_some(pipe, ended) : "";
  unfinished += bytes;
  // Without a line's end, rfind gives npos, and this 0.
  const std::size_t whole =
      ended || unfinished.size() > longest_line ? unfinished.size() : unfinished.rfind('\n') + 1;
  if (whole > 0) {
    pb::PythonMail::Item& item = tell(number);
    (stream == 0 ? item.mutable_printed() : item.mutable_printed_error())
        ->assign(unfinished, 0, whole);
    unfinished.erase(0, whole);
  }
  if (ended && pipe) {
    unwatch(pipe);
  }
}

void PythonAgent::write(Peer& peer) {
  for (; !peer.unsent.empty(); peer.unsent.pop_front(), peer.sent = 0) {
    const std::string_view rest = std::string_view(peer.unsent.front()).substr(peer.sent);
    const ssize_t count = ::send(peer.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    // After any other error, nobody will read it.
    if (count < 0 ? errno == EAGAIN : count < std::ssize(rest)) {
      peer.sent += std::max<ssize_t>(count, 0);
      break;
    }
  }
  if (std::exchange(peer.awaits_room, !peer.unsent.empty()) != !peer.unsent.empty()) {
    epoll_event event =
        event_for(peer.socket.get(), peer.awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN);
    ::epoll_ctl(poller_.get(), EPOLL_CTL_MOD, peer.socket.get(), &event);
  }
}

// ---- Workers

Result<> PythonAgent::check_room() const {
  // Each may yet open a connection, for which this process opens another to the store.
  std::vector<Fd> spares(std::min<std::size_t>(24 + 3 * peers_.size(), 256));
  for (Fd& spare : spares) {
    spare = Fd(::fcntl(poller_.get(), F_DUPFD_CLOEXEC, 0));
    if (!spare) {
      return system_failure("too few descriptors are left");
    }
  }
  return {};
}

Result<> PythonAgent::start(std::uint64_t number, const std::string& request) {
  TRY(check_room());
  auto order = nlohmann::json::parse(request);
  const nlohmann::json& python = order.at("settings").at("python");
  const std::string key = python.dump();
  const auto [found, fresh] = forkers_.try_emplace(key);
  if (const Result<> started =
          fresh ? found->second.start(python, host_->site().folder()) : Result<>();
      !started) {
    forkers_.erase(found);
    return started;
  }
  if (fresh) {
    watch(found->second.channel().fd(), [this, key] { hear(key); });
  }
  auto [ours, theirs] = TRY(socket_pair());
  add_peer(number, std::move(ours));
  Peer& peer = peers_.at(number);
  std::array<Fd, 2> outlets;
  for (std::size_t stream = 0; stream < outlets.size(); ++stream) {
    std::tie(peer.streams.at(stream).pipe, outlets.at(stream)) = TRY(open_pipe());
    ::fcntl(peer.streams.at(stream).pipe.get(), F_SETFL, O_NONBLOCK);
    watch(
        peer.streams.at(stream).pipe.get(), [this, number, stream] { read_output(number, stream); },
        true);
  }
  peer.forker = &found->second;
  peer.memory_limit = order.at("memory");
  order["socket"] = socket_.name;
  return peer.forker->fork(std::move(order),
                           std::array{theirs.get(), outlets[0].get(), outlets[1].get()});
}

void PythonAgent::hear(const std::string& python) {
  Forker& forker = forkers_.at(python);
  const int descriptor = forker.channel().fd();
  for (const nlohmann::json& news :
       forker.channel().receive().value_or(std::vector<nlohmann::json>())) {
    const std::uint64_t number = news.at("number");
    const auto peer = peers_.find(number);
    forker.has_worked = true;
    if (peer != peers_.end() && news.contains("pid")) {
      tell(number).set_pid(peer->second.pid = news.at("pid"));
      peer->second.doomed ? kill(number, peer->second) : void();
    } else if (news.contains("error")) {
      end(number, pb::PythonExit::SHORTAGE, "could not start: " + news.value("error", ""));
    } else if (peer != peers_.end() && peer->second.over_limit) {
      end(number, pb::PythonExit::OUT_OF_MEMORY,
          "was killed for using more than the " + format_bytes(peer->second.memory_limit) +
              " of memory that it had asked for");
    } else {
      const ExitStatus status = ExitStatus::from_wait(news.at("status"));
      const bool starved = status.signal == SIGKILL && memory_kills_ < memory_kills_nearby();
      memory_kills_ += starved ? 1 : 0;
      end(number, starved ? pb::PythonExit::OUT_OF_MEMORY : pb::PythonExit::OTHER,
          starved ? "was killed by the kernel, for lack of memory" : status.describe());
    }
  }
  if (!forker.channel().is_open()) {
    handlers_.erase(descriptor);
    const std::string how = forker.explain_end();
    const auto unforked = forker.has_worked || forker.was_starved() ? pb::PythonExit::SHORTAGE
                                                                    : pb::PythonExit::NOT_STARTED;
    for (auto peer = peers_.begin(); peer != peers_.end();) {
      if (const auto& [number, its] = *peer++; its.forker == &forker) {
        end(std::uint64_t{number}, its.pid > 0 ? pb::PythonExit::OTHER : unforked, how);
      }
    }
    forkers_.erase(python);
  }
}

void PythonAgent::kill(std::uint64_t number, Peer& peer) {
  peer.doomed = true;
  if (peer.forker == nullptr) {
    unwatch(peer.socket);
    end(number, pb::PythonExit::OTHER, "has gone");
  } else if (peer.pid > 0) {
    ::kill(peer.pid, SIGKILL);
  }
}

void PythonAgent::end(std::uint64_t number, pb::PythonExit::Cause cause, const std::string& how) {
  if (const auto found = peers_.find(number); found != peers_.end()) {
    Peer& peer = found->second;
    // What it has sent and printed comes before the news of its end.
    for (bool ended = false; peer.socket && !ended;) {
      const std::string_view bytes = read_some(peer.socket, ended);
      bytes.empty() ? void(ended = true) : tell(number).set_frames(bytes.data(), bytes.size());
    }
    unwatch(peer.socket);
    for (std::size_t stream = 0; stream < peer.streams.size(); ++stream) {
      read_output(number, stream);
      unwatch(peer.streams.at(stream).pipe);
      read_output(number, stream);
    }
    peers_.erase(found);
  }
  pb::PythonExit& exit = *tell(number).mutable_exit();
  exit.set_cause(cause);
  exit.set_how(how);
}

void PythonAgent::enforce_memory_limits() {
  if (Clock::now() < next_memory_check_) {
    return;
  }
  next_memory_check_ = Clock::now() + between_memory_checks;
  for (auto& [number, peer] : peers_) {
    if (peer.memory_limit > 0 && peer.pid > 0 &&
        private_memory_of(peer.pid) > peer.memory_limit + interpreter_memory) {
      peer.over_limit = true;
      kill(number, peer);
    }
  }
}

}  // namespace troupe
