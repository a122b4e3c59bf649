// Writing a driver: the code that an experiment's `actor` section runs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "troupe/registry.hpp"
#include "troupe/user_class.hpp"

namespace troupe {

class ActorPool;

namespace detail {

class AnyDriver {
public:
  static constexpr std::string_view kind = "driver";

  virtual ~AnyDriver() = default;

  /// Constructs the user's class, which only the run's owner does.
  virtual Result<std::unique_ptr<google::protobuf::Message>> run(
      ActorPool& pool, const std::optional<std::string>& state) = 0;
  [[nodiscard]] virtual std::optional<std::string> save() const = 0;
};

template <class Message>
Result<std::unique_ptr<google::protobuf::Message>> boxed(Message message) {
  if constexpr (std::is_base_of_v<google::protobuf::Message, Message>) {
    return std::make_unique<Message>(std::move(message));
  } else {
    return boxed(TROUPE_TRY(std::move(message)));
  }
}

template <class T, class Params>
class TypedDriver final : public AnyDriver {
public:
  explicit TypedDriver(Params params) : params_(std::move(params)) {}

  Result<std::unique_ptr<google::protobuf::Message>> run(
      ActorPool& pool, const std::optional<std::string>& state) override {
    static_assert(
        requires(T& driver) { driver.run(pool); },
        "a driver needs `Report run(troupe::ActorPool&)`");
    // NOLINTNEXTLINE(modernize-make-unique): the class need not be movable.
    const std::unique_ptr<T> driver(new T(construct<T>(params_)));
    driver_ = driver.get();
    if (state) {
      TROUPE_TRY(restore_state(*driver, *state));
    }
    return boxed(driver->run(pool));
  }

  /// Only while `run` is under way.
  [[nodiscard]] std::optional<std::string> save() const override { return save_state(*driver_); }

private:
  Params params_;
  const T* driver_ = nullptr;
};

}  // namespace detail

/// Registers the class `T` for an experiment's `actor` section. Its `run(ActorPool&)` returns a
/// message, or a Result of one, which becomes the run's result.
template <class T, class Params = NoParams>
void add_driver(Registry& registry, std::string_view name) {
  registry.add<detail::AnyDriver, Params, detail::TypedDriver<T, Params>>(name);
}

}  // namespace troupe
