#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// One version of the distribution that candidates are drawn from: `values` + `sigma` * `spread` *
/// z for a standard normal z. It never changes, so any number of threads may read it.
struct Parameters {
  std::uint64_t version = 0;
  std::shared_ptr<const std::vector<float>> values;
  float sigma = 0;
  /// Null for 1, or a factor for each coordinate, or a square matrix by rows.
  std::shared_ptr<const std::vector<float>> spread = {};
  /// Candidates come in pairs with opposite z. Otherwise each has its own.
  bool antithetic = true;
};

/// The latest parameters of each trainer in this process. A worker that finds its trainer's here
/// needs no replica of its own.
class SharedParameters {
public:
  void publish(const std::string& training, Parameters parameters) {
    const std::scoped_lock lock(mutex_);
    std::swap(latest_[training], parameters);
  }

  void withdraw(const std::string& training) {
    const std::scoped_lock lock(mutex_);
    latest_.erase(training);
  }

  std::optional<Parameters> find(const std::string& training) const {
    const std::scoped_lock lock(mutex_);
    const auto found = latest_.find(training);
    return found == latest_.end() ? std::nullopt : std::optional(found->second);
  }

private:
  mutable std::mutex mutex_;
  std::map<std::string, Parameters> latest_;
};

}  // namespace troupe
