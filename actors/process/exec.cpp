#include "actors/process/exec.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

struct Plan {
  enum class Step : std::uint8_t {
    done,
    entering_cgroup,
    replacing_folder,
    entering_folder,
    executing
  };

  const char* program;
  const char* folder;
  /// The first entry is left free, so that a script without `#!` can be run through sh.
  std::vector<char*> argv;
  std::vector<char*> environment;
  std::vector<int> descriptors;
  int cgroup_entrance;
  /// Unless it is empty, the program sees this in the place of `shared_folder`.
  const char* own_folder = "";
  const char* shared_folder = "";
  /// The lines of uid_map and gid_map that keep its user and group the same in a user namespace.
  std::string same_user = {};
  std::string same_group = {};

  Step failed = Step::done;
  int error = 0;
};

void add_pointers(std::vector<char*>& pointers,
                  google::protobuf::RepeatedPtrField<std::string>& strings) {
  for (std::string& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
}

/// Finds the program as execvp would, but by the launch's PATH and folder.
Path find_program(const pb::KeeperLaunch& launch) {
  const std::string& name = launch.argv(0);
  if (name.find('/') != std::string::npos) {
    return name;
  }
  std::string path = "/bin:/usr/bin";
  for (const std::string& entry : launch.environment()) {
    path = entry.starts_with("PATH=") ? entry.substr(5) : path;
  }
  for (const std::string& place : split(path + ':', ':')) {
    const Path candidate = Path(place.empty() ? "." : place) / name;
    const Path seen_from_here = launch.folder() / candidate;
    std::error_code ignored;
    if (::access(seen_from_here.c_str(), X_OK) == 0 && !is_directory(seen_from_here, ignored)) {
      return candidate;
    }
  }
  return {};
}

bool write_to(const char* file, std::string_view text) {
  const Fd fd(::open(file, O_WRONLY | O_CLOEXEC));
  return fd && write_all(fd.get(), text);
}

/// Mounts the program's own folder over the shared one, in a mount namespace of its own. Any user
/// but root needs a user namespace for that.
bool replace_folder(const Plan& plan) {
  const bool has_namespace =
      ::unshare(CLONE_NEWNS) == 0 ||
      (::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_to("/proc/self/setgroups", "deny") &&
       write_to("/proc/self/uid_map", plan.same_user) &&
       write_to("/proc/self/gid_map", plan.same_group));
  return has_namespace && ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
         ::mount(plan.own_folder, plan.shared_folder, nullptr, MS_BIND, nullptr) == 0;
}

/// Runs in the child, which shares its parent's memory and so must not allocate.
Plan::Step become(Plan& plan) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  if (plan.cgroup_entrance >= 0 && ::write(plan.cgroup_entrance, "0", 1) != 1) {
    return Plan::Step::entering_cgroup;
  }
  if (*plan.own_folder != '\0' && !replace_folder(plan)) {
    return Plan::Step::replacing_folder;
  }
  // Move them all clear of the low numbers first, so that none overwrites another.
  const auto count = static_cast<int>(plan.descriptors.size());
  for (int& fd : plan.descriptors) {
    fd = fd < count ? ::fcntl(fd, F_DUPFD_CLOEXEC, 32) : fd;
  }
  for (int target = 0; target < count; ++target) {
    ::dup2(plan.descriptors[target], target);
  }
  if (::chdir(plan.folder) != 0) {
    return Plan::Step::entering_folder;
  }
  ::execve(plan.program, plan.argv.data() + 1, plan.environment.data());
  if (errno == ENOEXEC) {
    plan.argv[0] = plan.argv[1];
    plan.argv[1] =
        const_cast<char*>(plan.program);  // NOLINT(cppcoreguidelines-pro-type-const-cast)
    ::execve("/bin/sh", plan.argv.data(), plan.environment.data());
  }
  return Plan::Step::executing;
}

int run_child(void* shared) {
  Plan& plan = *static_cast<Plan*>(shared);
  plan.failed = become(plan);
  plan.error = errno;
  return 127;
}

}  // namespace

Result<Started> start_program(pb::KeeperLaunch& launch, const std::vector<Fd>& descriptors,
                              int cgroup_entrance) {
  const Path program = find_program(launch);
  Plan plan{program.c_str(), launch.folder().c_str(), {nullptr}, {}, {}, cgroup_entrance};
  if (!launch.own_folder().empty()) {
    plan.own_folder = launch.own_folder().c_str();
    plan.shared_folder = launch.shared_folder().c_str();
    plan.same_user = fmt::format("{0} {0} 1", ::geteuid());
    plan.same_group = fmt::format("{0} {0} 1", ::getegid());
  }
  add_pointers(plan.argv, *launch.mutable_argv());
  add_pointers(plan.environment, *launch.mutable_environment());
  for (const Fd& fd : descriptors) {
    plan.descriptors.push_back(fd.get());
  }
  alignas(64) static std::array<char, 64 << 10> stack;
  const pid_t child =
      ::clone(run_child, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &plan);
  if (child < 0) {
    return fail(Fault::lost, "{}", system_failure("cannot start a process").value().message);
  }
  if (plan.failed == Plan::Step::done) {
    return Started{child, (launch.folder() / program).lexically_normal()};
  }
  ::waitpid(child, nullptr, 0);
  errno = plan.error;
  if (plan.failed == Plan::Step::executing) {
    Failure failure = system_failure(fmt::format("cannot run {}", quote(launch.argv(0))));
    if (plan.error == EAGAIN || plan.error == ENOMEM || plan.error == EMFILE ||
        plan.error == ENFILE) {
      failure.value().fault = Fault::lost;
    }
    return failure;
  }
  if (plan.failed == Plan::Step::replacing_folder) {
    return fail(
        "trials would share the checkpoints in {}, as this machine allows no mount namespace to "
        "give each its own. Have the command save under {{output_dir}} and name that in "
        "checkpoint_dir, or give each trial a copy of the folder with `files`",
        launch.shared_folder());
  }
  return system_failure(plan.failed == Plan::Step::entering_folder
                            ? "cannot enter the folder " + launch.folder()
                            : "cannot enter its cgroup (TROUPE_CGROUPS=off does without)");
}

}  // namespace troupe
