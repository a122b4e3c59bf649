#include "actors/process/python/channel.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "actors/base/text.hpp"
#include "actors/net/frames.hpp"
#include "actors/net/sockets.hpp"

namespace troupe {

void PythonChannel::send(const nlohmann::json& message, std::span<const int> descriptors) const {
  send_frame(fd(), message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
             descriptors);
}

Result<std::vector<nlohmann::json>> PythonChannel::receive() {
  static thread_local std::vector<char> buffer(65536);
  const ssize_t count = ::recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) {
    unfinished_.append(buffer.data(), static_cast<std::size_t>(count));
  } else if (count == 0 || errno != EAGAIN) {
    socket_.close();
  }
  std::vector<nlohmann::json> messages;
  std::string_view rest = unfinished_;
  for (std::uint32_t size = 0; rest.size() > sizeof size; rest.remove_prefix(sizeof size + size)) {
    std::memcpy(&size, rest.data(), sizeof size);
    const std::string_view body = rest.substr(sizeof size, size);
    // Stray text would otherwise pass for the length of a frame that never comes.
    if (body.size() < size && size <= largest_frame && body.starts_with('{')) {
      break;
    }
    if (!messages.emplace_back(nlohmann::json::parse(body, nullptr, false)).is_object()) {
      socket_.close();
      return fail(Fault::lost, "Python wrote {} to Troupe's channel", quote(rest));
    }
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return messages;
}

Result<std::string> PythonListener::open() {
  if (!name_.empty()) {
    return name_;
  }
  LocalSocket local = TRY(listen_locally());
  socket_ = std::move(local.fd);
  poller_ = Fd(::epoll_create1(EPOLL_CLOEXEC));
  if (!poller_ || !watch(socket_.get())) {
    return system_failure("cannot create a socket");
  }
  name_ = local.name;
  return name_;
}

bool PythonListener::watch(int descriptor) const {
  epoll_event event = {.events = EPOLLIN, .data = {.fd = descriptor}};
  return ::epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void PythonListener::admit_callers() {
  // Without blocking, so that a process which reads no answers cannot hold up its node.
  while (Fd caller{::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (const int descriptor = caller.get(); is_own_user(descriptor) && watch(descriptor)) {
      channels_[descriptor] = std::make_shared<PythonChannel>(std::move(caller));
    }
  }
}

std::vector<PythonListener::Request> PythonListener::receive() {
  // It reads until all are quiet, as a message must not overtake an earlier one of another process.
  constexpr int most_rounds = 64;
  std::vector<Request> requests;
  std::array<epoll_event, 64> events{};
  for (int round = 0; round < most_rounds; ++round) {
    const int ready = ::epoll_wait(fd(), events.data(), events.size(), 0);
    if (ready <= 0) {
      break;
    }
    for (const epoll_event& event : std::span(events).first(ready)) {
      const int descriptor = event.data.fd;
      if (const auto found = channels_.find(descriptor); found != channels_.end()) {
        const std::shared_ptr<PythonChannel> channel = found->second;
        for (nlohmann::json& message :
             channel->receive().value_or(std::vector<nlohmann::json>(1))) {
          requests.push_back({std::move(message), channel});
        }
        if (!channel->is_open()) {
          channels_.erase(found);
        }
      } else {
        admit_callers();
      }
    }
  }
  std::ranges::stable_sort(requests, {}, [](const Request& request) {
    const auto sent = request.message.find("sent");
    return sent != request.message.end() && sent->is_number() ? sent->get<std::int64_t>() : 0;
  });
  return requests;
}

}  // namespace troupe
