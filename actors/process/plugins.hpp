#pragma once

#include <span>
#include <string_view>

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"
#include "troupe/registry.hpp"

namespace troupe {

inline constexpr std::string_view plugin_probe_role = "plugin-probe";

/// Reads a library, and checks that it is a plugin for this version without running any of it.
Result<pb::Plugin> read_plugin(const Path& folder, const std::string& name);

/// Loads the plugins in a throwaway process, since loading may abort or corrupt whoever does it.
Result<> probe_plugins(std::span<const pb::Plugin> plugins);
/// The main function of that process.
Result<int> run_plugin_probe(Registry& registry);

/// Loads from the bytes, not from a file, so a rebuild never disturbs a process that runs the old
/// one.
Result<> load_plugin(const pb::Plugin& plugin, Registry& registry);

}  // namespace troupe
