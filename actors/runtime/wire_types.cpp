#include "actors/runtime/wire_types.hpp"

#include <typeindex>

#include "actors/interfaces.hpp"

namespace troupe {
namespace {

/// CAF's `add_message_type` would also compile a vector and a stream of each type.
template <class T>
void add_type(caf::actor_system_config& config, const std::string& name) {
  config.type_names_by_rtti.emplace(typeid(T), name);
  config.value_factories_by_name.emplace(name, &caf::make_type_erased_value<T>);
  config.value_factories_by_rtti.emplace(typeid(T), &caf::make_type_erased_value<T>);
}

template <class T>
void add_if_message(caf::actor_system_config& config) {
  if constexpr (std::is_base_of_v<google::protobuf::Message, T>) {
    add_type<T>(config, T::default_instance().GetTypeName());
  }
}

template <class... In, class... Out>
void add_signature(
    caf::actor_system_config& config,
    caf::typed_mpi<caf::detail::type_list<In...>, caf::output_tuple<Out...>> /*tag*/) {
  (add_if_message<In>(config), ...);
  (add_if_message<Out>(config), ...);
}

template <class... Signatures>
void add_signatures(caf::actor_system_config& config,
                    caf::detail::type_list<Signatures...> /*tag*/) {
  (add_signature(config, Signatures{}), ...);
}

template <class Interface>
void add_interface(caf::actor_system_config& config, const std::string& name) {
  add_type<Interface>(config, "troupe." + name);
  add_signatures(config, typename Interface::signatures{});
}

}  // namespace

void register_wire_types(caf::actor_system_config& config) {
  add_interface<BatchOwner>(config, "BatchOwner");

  add_interface<Client>(config, "Client");
  add_interface<Coordinator>(config, "Coordinator");
  add_interface<ManagerOwner>(config, "ManagerOwner");
  add_interface<NodeAgent>(config, "NodeAgent");
  add_interface<Service>(config, "Service");
  add_interface<Spawner>(config, "Spawner");
  add_interface<Worker>(config, "Worker");
}

}  // namespace troupe
