#pragma once

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/message.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// The params of a part that takes none.
using NoParams = google::protobuf::Empty;

/// The parts that an experiment can choose by name. An interface states which kind of part it is
/// in a member `kind`; each part takes its settings as a Protobuf message of its own.
class Registry {
public:
  struct Listing {
    std::string kind;
    std::string name;
    const google::protobuf::Descriptor* params;
  };

  /// `build` takes a `const Params&`, and the registry too if it needs other parts. It returns a
  /// `unique_ptr` to the part, or a Result of one. A name that is taken throws.
  template <class Interface, class Params, class Build>
  void add(std::string_view name, Build build) {
    Factory<Interface> factory = [build = std::move(build)](
                                     const Message& params,
                                     [[maybe_unused]] const Registry& registry) {
      if constexpr (std::is_invocable_v<const Build&, const Params&>) {
        return Result<std::unique_ptr<Interface>>(build(static_cast<const Params&>(params)));
      } else {
        return Result<std::unique_ptr<Interface>>(
            build(static_cast<const Params&>(params), registry));
      }
    };
    insert(Interface::kind, name,
           {&Params::default_instance(), std::make_shared<Factory<Interface>>(std::move(factory))});
  }

  /// Adds a part whose constructor takes its params, or nothing.
  template <class Interface, class Params, class Part>
  void add(std::string_view name) {
    add<Interface, Params>(name,
                           []([[maybe_unused]] const Params& params) -> std::unique_ptr<Interface> {
                             if constexpr (std::is_constructible_v<Part, const Params&>) {
                               return std::make_unique<Part>(params);
                             } else {
                               return std::make_unique<Part>();
                             }
                           });
  }

  /// By kind, then by name.
  [[nodiscard]] std::vector<Listing> list() const;

  /// `part` is any message with a `type` and serialised `params`.
  template <class Interface, class Part>
  Result<std::unique_ptr<Interface>> make(const Part& part) const {
    const auto params = TRY(parse_params(Interface::kind, part.type(), part.params()));
    const Entry* entry = TRY(find(Interface::kind, part.type()));
    const auto& factory = *static_cast<const Factory<Interface>*>(entry->factory.get());
    return without_throwing([&] { return factory(*params, *this); });
  }

  Result<std::unique_ptr<google::protobuf::Message>> parse_params(std::string_view kind,
                                                                  std::string_view name,
                                                                  const std::string& params) const;

private:
  using Message = google::protobuf::Message;

  template <class Interface>
  using Factory =
      std::function<Result<std::unique_ptr<Interface>>(const Message&, const Registry&)>;

  struct Entry {
    const Message* params;
    std::shared_ptr<const void> factory;
  };

  void insert(std::string_view kind, std::string_view name, Entry entry);
  [[nodiscard]] Result<const Entry*> find(std::string_view kind, std::string_view name) const;

  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

}  // namespace troupe
