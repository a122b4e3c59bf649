#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "actors/base/error.hpp"

namespace troupe {

/// The parts that an experiment can choose by name. An interface states which kind of part it is
/// in a member `kind`; each part takes its settings as a Protobuf message of its own.
class Registry {
public:
  /// `build` takes a `const Params&`, and returns a `unique_ptr` to the part or a Result of one.
  template <class Interface, class Params, class Build>
  void add(std::string_view name, Build build) {
    Factory<Interface> factory = [build = std::move(build)](const Message& params) {
      return Result<std::unique_ptr<Interface>>(build(static_cast<const Params&>(params)));
    };
    insert(Interface::kind, name,
           {&Params::default_instance(), std::make_shared<Factory<Interface>>(std::move(factory))});
  }

  /// Adds a part whose constructor takes its params and cannot fail.
  template <class Interface, class Params, class Part>
  void add(std::string_view name) {
    add<Interface, Params>(name, [](const Params& params) -> std::unique_ptr<Interface> {
      return std::make_unique<Part>(params);
    });
  }

  /// `part` is any message with a `type` and serialised `params`.
  template <class Interface, class Part>
  Result<std::unique_ptr<Interface>> make(const Part& part) const {
    const auto params = TRY(parse_params(Interface::kind, part.type(), part.params()));
    const Entry* entry = TRY(find(Interface::kind, part.type()));
    const auto& factory = *static_cast<const Factory<Interface>*>(entry->factory.get());
    return without_throwing([&] { return factory(*params); });
  }

  Result<std::unique_ptr<google::protobuf::Message>> parse_params(std::string_view kind,
                                                                  std::string_view name,
                                                                  const std::string& params) const;

private:
  using Message = google::protobuf::Message;

  template <class Interface>
  using Factory = std::function<Result<std::unique_ptr<Interface>>(const Message&)>;

  struct Entry {
    const Message* params;
    std::shared_ptr<const void> factory;
  };

  void insert(std::string_view kind, std::string_view name, Entry entry);
  [[nodiscard]] Result<const Entry*> find(std::string_view kind, std::string_view name) const;

  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

}  // namespace troupe
