#include "troupe/error.hpp"

#include <cerrno>
#include <system_error>

namespace troupe {

Failure system_failure(std::string_view what) {
  const int code = errno;
  return fail("{}: {}", what, std::generic_category().message(code));
}

}  // namespace troupe
