#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <string>

#include "actors/base/files.hpp"
#include "actors/base/machine.hpp"
#include "actors/experiment/submission/submission.hpp"
#include "apps/cli/builtins.hpp"

namespace troupe::testing {

/// The value, or the end of the test with the error's text.
template <class T>
T must(Result<T> result) {
  if (!result) {
    FAIL(result.error().text());
  }
  return detail::take_value(result);
}

template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

inline Registry& parts() {
  static Registry registry = builtin_parts();
  return registry;
}

/// The test program is in the build folder, but its reference data stays with the sources.
Path tests_folder();

class TemporaryFolder {
public:
  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
    REQUIRE(::mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const Path& path() const { return path_; }

  /// Reads `text` as the experiment file "test.yaml" in this folder.
  [[nodiscard]] Result<Submission> submission(std::string_view text,
                                              std::vector<std::string> overrides = {}) const {
    must(write_file(path_ / "test.yaml", {text}));
    return read_submission({path_ / "test.yaml", std::move(overrides)}, parts());
  }

private:
  Path path_;
};

inline pb::Experiment experiment_from(std::string_view text) {
  return must(TemporaryFolder().submission(text)).request.spec().experiment();
}

}  // namespace troupe::testing

#define CHECK_MENTIONS(text, part)                                                             \
  do {                                                                                         \
    const std::string& whole = (text);                                                         \
    CHECK_MESSAGE(whole.find(part) != std::string::npos, whole, " lacks ", std::string(part)); \
  } while (false)
