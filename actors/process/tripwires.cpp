#include "actors/process/tripwires.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <set>

namespace troupe {

void Tripwires::add(pid_t group) {
  // The keeper needs the rest of its descriptors.
  constexpr std::size_t most_groups = 64;
  if (group <= 0 || group == ::getpgrp() || pipes_.contains(group) ||
      pipes_.size() >= most_groups) {
    return;
  }
  if (Result<std::pair<Fd, Fd>> pipe = open_pipe()) {
    for (const int end : {pipe->first.get(), pipe->second.get()}) {
      ::fcntl(end, F_SETOWN, -group);
      ::fcntl(end, F_SETSIG, SIGKILL);
      ::fcntl(end, F_SETFL, O_ASYNC);
    }
    pipes_.emplace(group, std::move(*pipe));
  }
}

void Tripwires::cover(const std::vector<pid_t>& processes) {
  std::set<pid_t> groups;
  for (const pid_t process : processes) {
    groups.insert(::getpgid(process));
  }
  std::erase_if(pipes_, [&](const auto& entry) {
    const auto& [group, pipe] = entry;
    if (groups.contains(group)) {
      return false;
    }
    ::fcntl(pipe.first.get(), F_SETFL, 0);
    ::fcntl(pipe.second.get(), F_SETFL, 0);
    return true;
  });
  for (const pid_t group : groups) {
    add(group);
  }
}

}  // namespace troupe
