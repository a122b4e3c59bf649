#include "actors/node/file_edits.hpp"

#include <unistd.h>

#include <cerrno>
#include <set>

#include "actors/base/hash.hpp"
#include "actors/base/yaml.hpp"

namespace troupe {
namespace {

Path original_of(const Path& file) { return file.string() + ".troupe-original"; }
Path hashes_of(const Path& file) { return file.string() + ".troupe-written"; }

/// After a crash, the file may be a trial's version still, or one that its owner has put right.
Result<std::string> original_text(const Path& file) {
  auto original = read_file(original_of(file), yaml::max_file_size);
  auto current = read_file(file, yaml::max_file_size);
  if (!original || !current || *original == *current) {
    return original ? original : current;
  }
  const std::string written = read_file(hashes_of(file), yaml::max_file_size).value_or("");
  if (written.find(to_hex(sha256({*current}))) == std::string::npos) {
    return bad_input(
        "{} was changed after a search that left its original as {}; keep the one that "
        "you want under the first name, and remove the second",
        file.string(), original_of(file).string());
  }
  return original;
}

/// Where the path begins in a word such as --config=PATH.
std::size_t start_of_path(const std::string& word) {
  return word.starts_with('-') ? word.find('=') + 1 : 0;
}

}  // namespace

bool names_file(const std::string& word, const Path& folder, const Path& file) {
  return (folder / word.substr(start_of_path(word))).lexically_normal() == file;
}

Result<std::string> edited_text(const pb::Trial& trial, const Path& folder, const Path& file) {
  yaml::Node root = TRY(yaml::parse(TRY(original_text(file)), file.string()));
  for (const pb::FileEdit& edit : trial.edits()) {
    if ((folder / edit.file()).lexically_normal() == file) {
      TRY(yaml::assign(root, edit.key(), TRY(yaml::parse(edit.json(), file.string()))));
    }
  }
  return file.extension() == ".json" ? yaml::as_json(root) + '\n' : yaml::as_yaml(root);
}

Result<> FileEdits::apply(const pb::Trial& trial, const std::vector<std::string>& argv,
                          const Path& folder, const Path& output) {
  std::set<Path> files;
  for (const pb::FileEdit& edit : trial.edits()) {
    files.insert((folder / edit.file()).lexically_normal());
  }
  std::set<Path> copies;
  for (const Path& file : files) {
    const std::string text = TRY(edited_text(trial, folder, file));
    // A private file stays private.
    const auto mode = static_cast<unsigned>(std::filesystem::status(file).permissions());
    Path copy = output / file.filename();
    while (!copies.insert(copy).second) {
      copy.replace_filename("_" + copy.filename().string());
    }
    TRY(put_in_place(copy, text, mode));
    bool named = false;
    for (const std::string& word : argv) {
      if (names_file(word, folder, file)) {
        new_words_[word] = word.substr(0, start_of_path(word)) + copy.string();
        named = true;
      }
    }
    if (named) {
      continue;
    }
    if (::link(file.c_str(), original_of(file).c_str()) != 0 && errno != EEXIST) {
      return system_failure("cannot keep the original of " + file.string());
    }
    replaced_.push_back(file);
    const std::string written = read_file(hashes_of(file), yaml::max_file_size).value_or("");
    TRY(put_in_place(hashes_of(file), written + to_hex(sha256({text})) + '\n'));
    TRY(put_in_place(file, text, mode));
  }
  return {};
}

void FileEdits::redirect(std::vector<std::string>& argv) const {
  for (std::string& word : argv) {
    word = new_words_.contains(word) ? new_words_.at(word) : word;
  }
}

void FileEdits::undo() {
  for (const Path& file : std::exchange(replaced_, {})) {
    std::ignore = rename_file(original_of(file), file);
    // Renaming does nothing where both names are of one file.
    ::unlink(original_of(file).c_str());
    ::unlink(hashes_of(file).c_str());
  }
}

}  // namespace troupe
