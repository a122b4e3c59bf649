#pragma once

#include <string_view>

namespace troupe {

inline constexpr std::string_view keeper_role = "keeper";

/// The main function of a keeper: a small process that runs its owner's programs one after another.
/// Orphans below it become its children, so it can end a program's whole tree, daemons included.
/// It does so when the program exits, when asked, and when its owner dies. If the keeper is killed,
/// its owner ends the tree; see `end_strays`. If both are, the kernel does; see Tripwires.
int run_keeper();

}  // namespace troupe
