#include "actors/process/service_process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "actors/process/bundle.hpp"
#include "actors/process/crash_handler.hpp"

namespace troupe {

Result<Fd> start_service_process(Program& program, const pb::ProcessSetup& setup) {
  Fd file(::memfd_create("troupe-setup", MFD_CLOEXEC));
  if (!file || !setup.SerializeToFileDescriptor(file.get())) {
    return system_failure("cannot hand a process its settings");
  }
  TRY(program.start({own_executable(), std::string(setup.id().number() > 0 ? worker_process_role
                                                                           : main_process_role)},
                    std::array{file.get()}));
  return file;
}

Result<pb::ProcessSetup> take_process_setup() {
  Fd file(STDERR_FILENO + 1);
  pb::ProcessSetup setup;
  if (::fcntl(file.get(), F_GET_SEALS) < 0 || ::lseek(file.get(), 0, SEEK_SET) != 0 ||
      !setup.ParseFromFileDescriptor(file.get())) {
    return bad_input("this command is for Troupe's own use");
  }
  // Otherwise process listings would show "exe".
  ::prctl(PR_SET_NAME, "troupe");
  ::fcntl(file.get(), F_SETFD, FD_CLOEXEC);
  handle_crashes(std::move(file));
  return setup;
}

}  // namespace troupe
