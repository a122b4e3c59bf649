#pragma once

#include <string>
#include <vector>

#include "actors/process/program.hpp"
#include "apps/inlining/clang_pipes.hpp"
#include "apps/inlining/features.hpp"
#include "apps/inlining/policy.hpp"

namespace troupe::inlining {

/// Takes ccache and its like off the front of a command. They would cache objects that a policy has
/// shaped, or send the compiler where its channel is not.
void drop_launchers(std::vector<std::string>& argv);

/// Runs a stock clang, and answers its inliner's questions over a pair of FIFOs. Clang spins for
/// ever if they close while it waits, so it runs under a keeper, which ends it with this process.
class Compiler {
public:
  struct Outcome {
    /// Unless this is `exited`, clang is still running.
    Program::Event event;
    /// Whether clang's inliner ran. It does not at -O0, or when clang only links.
    bool asked;
  };

  explicit Compiler(const Workplace& workplace) : workplace_(workplace), program_(workplace) {}

  /// Checks that `clang` has the channel and the shape's features, and learns where it sends the
  /// stock inliner's decision. This comes before any `run`.
  Result<> probe(const std::string& clang, const Shape& shape);

  /// `argv` is a command for the driver, or one that starts with -cc1.
  Result<Outcome> run(std::vector<std::string> argv, Policy& policy, Instant deadline);

  Program& program() { return program_; }

private:
  /// A feature, and where its sources are among the values that clang sends.
  struct Input {
    [[nodiscard]] std::int64_t read(std::span<const std::int64_t> values) const {
      return compute(values[places[0]], values[places[1]]);
    }

    decltype(Feature::compute) compute;
    std::array<std::size_t, 2> places;
  };

  Result<Outcome> converse(std::vector<std::string> argv, ClangPipes::Listener listener,
                           Instant deadline);
  /// Each of the shape's features, followed by the stock inliner's decision.
  [[nodiscard]] Result<std::vector<Input>> locate(const Shape& shape,
                                                  const std::vector<std::string>& offered) const;

  const Workplace& workplace_;
  Program program_;
  std::string clang_;
  /// The feature that really holds the stock inliner's decision.
  std::string default_holder_;
};

}  // namespace troupe::inlining
