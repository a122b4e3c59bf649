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

/// In one pass, so that a value may itself hold braces.
std::string fill_in(std::string_view text, const Placeholders& values);

/// The placeholders that stand for any number of words, or have no value at all.
using WordLists = std::map<std::string, std::optional<std::vector<std::string>>, std::less<>>;

/// In a shell line each value stays one word, or part of one, inside quotes or out. A list that is
/// a whole argument becomes its words. A name without a value takes its argument with it, and the
/// flag before that.
std::vector<std::string> argv_of(const pb::Command& command, const Placeholders& values,
                                 const WordLists& lists = {});

/// Adds the trial's values. `absent` names those that it lacks.
void add_values(const pb::Trial& trial, const google::protobuf::RepeatedPtrField<pb::Value>& absent,
                Placeholders& values, WordLists& lists);

/// The names that a trial may lack.
google::protobuf::RepeatedPtrField<pb::Value> conditional_names(const pb::Tune& tune);

/// False where more arguments would go to the end of a pipeline, or into a comment.
bool takes_arguments(const pb::Command& command);

/// With more arguments at its end.
pb::Command extended(pb::Command command,
                     const google::protobuf::RepeatedPtrField<std::string>& arguments);

/// The words of the command that name code, which decides its result. Other files that it names may
/// be its own logs.
std::vector<std::string> scripts_of(const pb::Command& command, const Path& folder);

/// For a command that runs a script or a module in Python: the place of that script, or of `-m`.
std::optional<std::size_t> python_target(const std::vector<std::string>& argv);

}  // namespace troupe
