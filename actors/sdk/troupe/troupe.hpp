#pragma once

// The whole SDK. docs/sdk.md describes it.

#include "troupe/actor.hpp"
#include "troupe/client_schedule.hpp"
#include "troupe/driver.hpp"
#include "troupe/objective.hpp"
#include "troupe/optimizer.hpp"
#include "troupe/pool_manager.hpp"
#include "troupe/searcher.hpp"
#include "troupe/session.hpp"
#include "troupe/version.hpp"

/// Begins the function that registers a plugin's parts: `TROUPE_PLUGIN(registry) { ... }`.
/// Troupe finds the version in the library's bytes, before it runs any of its code.
#define TROUPE_PLUGIN(registry)                                                            \
  extern "C" __attribute__((visibility("default"), used)) const char troupe_plugin_sdk[] = \
      "troupe-sdk-version=" TROUPE_SDK_VERSION ";";                                        \
  extern "C" __attribute__((visibility("default"))) void troupe_plugin_register(           \
      ::troupe::Registry& registry)  // NOLINT(bugprone-macro-parentheses)

namespace troupe {

/// The `troupe` command, with the parts that `add_parts` registers beside the built-in ones. Call
/// it first thing in `main`: workers and keepers are copies of the running program.
[[noreturn]] void run_node(int argc, char** argv,
                           const std::function<void(Registry&)>& add_parts = nullptr);

}  // namespace troupe
