#pragma once

#include <map>
#include <string>
#include <vector>

#include "actors/base/files.hpp"
#include "messages/trials.pb.h"

namespace troupe {

/// Gives a trial its own version of some JSON and YAML files.
///
/// A file that the command names is left alone, and the command is given a copy. Any other is
/// replaced until this ends, with the original beside it as NAME.troupe-original.
class FileEdits {
public:
  FileEdits() = default;
  FileEdits(const FileEdits&) = delete;
  FileEdits& operator=(const FileEdits&) = delete;
  ~FileEdits() { undo(); }

  /// Paths are relative to `folder`. Copies go into `output`.
  Result<> apply(const pb::Trial& trial, const std::vector<std::string>& argv, const Path& folder,
                 const Path& output);
  /// Points the command's words at the copies.
  void redirect(std::vector<std::string>& argv) const;
  void undo();

private:
  std::map<std::string, std::string> new_words_;
  std::vector<Path> replaced_;
};

/// Whether a command's word is the file's path, alone or after `--flag=`.
bool names_file(const std::string& word, const Path& folder, const Path& file);

/// What the file would hold after those of the trial's edits that are for it.
Result<std::string> edited_text(const pb::Trial& trial, const Path& folder, const Path& file);

}  // namespace troupe
