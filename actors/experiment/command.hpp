#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/experiment.pb.h"
#include "messages/trials.pb.h"

namespace troupe {

/// What each `{name}` becomes. Other braces, and `${name}`, are left alone.
using Placeholders = std::map<std::string, std::string, std::less<>>;

/// Replaces the placeholders in one pass, so braces within a value are left alone.
std::string fill_in(std::string_view text, const Placeholders& values);

/// The placeholders that stand for any number of words, or have no value at all.
using WordLists = std::map<std::string, std::optional<std::vector<std::string>>, std::less<>>;

/// Fills in the text of a variable of `env`. Returns nothing if the text is just a placeholder that
/// has no value.
std::optional<std::string> fill_in_variable(std::string_view name, std::string_view text,
                                            const Placeholders& values, const WordLists& lists);

/// The command's words, with the placeholders filled in. In a shell line each value stays one word,
/// or part of one, inside quotes or out. A list that is a whole argument becomes several words. If
/// a name has no value, the argument that passes it on is left out: `--flag {name}`,
/// `--flag={name}` or `key={name}`.
std::vector<std::string> argv_of(const pb::Command& command, const Placeholders& values,
                                 const WordLists& lists = {});

/// The placeholder for all of a trial's values, as a JSON object.
inline constexpr const char* all_values_name = "troupe.values";

/// Adds the trial's values. Within other text a list reads `[8,16]`. For a value that is true or
/// false, `{--name}` is that flag or nothing. `absent` is from
/// `conditional_names`.
void add_values(const pb::Trial& trial, const google::protobuf::RepeatedPtrField<pb::Value>& absent,
                Placeholders& values, WordLists& lists);

/// The names that may have no value in a trial. `list` marks those that stand for whole options.
google::protobuf::RepeatedPtrField<pb::Value> conditional_names(const pb::Tune& tune);

/// False where more arguments would go to the end of a pipeline, or into a comment.
bool takes_arguments(const pb::Command& command);

/// With more arguments at its end.
pb::Command extended(pb::Command command,
                     const google::protobuf::RepeatedPtrField<std::string>& arguments);

/// The words of the command that name code, which decides its result. Other files that it names may
/// be its own logs.
std::vector<std::string> scripts_of(const pb::Command& command, const Path& folder);

/// If the command runs a script or a module in Python, returns the index of that script or of `-m`.
std::optional<std::size_t> python_target(const std::vector<std::string>& argv);

}  // namespace troupe
