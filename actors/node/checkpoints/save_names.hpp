#pragma once

// What the names in a checkpoint folder say about their files.

#include <string>

namespace troupe {

/// Logs, tables of metrics, plots and reports. No script resumes from them, so no save waits for
/// one.
bool is_log(const std::string& path);

/// False for logs, and for what only some saves have, such as a copy of the best model so far.
bool is_in_every_save(const std::string& path);

/// Whether the name says that the file is about to be renamed.
bool looks_temporary(const std::string& path);

/// The path with `#` for each number: `step-100/model` and `step-200/model` are the same file of
/// two saves.
std::string role_of(const std::string& path);

/// The first number in the path, or "". The files of one save agree in it.
std::string step_in(const std::string& path);

/// The innermost folder on the path that is named as one save, such as `checkpoint-20/`; or "".
std::string save_folder_of(const std::string& path);

}  // namespace troupe
