#include "actors/experiment/submission/named_files.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>
#include <vector>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/experiment/settings.hpp"
#include "actors/experiment/submission/shell_script.hpp"
#include "actors/experiment/submission/source_files.hpp"
#include "actors/experiment/sweep.hpp"
#include "actors/process/program.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

/// The most paths that one word may stand for, as a folder, a pattern or a placeholder.
constexpr std::size_t most_for_a_word = 500;
/// How deeply a word is split into further words. `sh -c 'a --in=b,c'` takes three levels.
constexpr int deepest = 8;
constexpr std::size_t most_scripts = 50;
constexpr std::size_t largest_script = std::size_t{64} << 10;
/// Stands for the experiment's folder in what `$PWD` or `$0` becomes. An absolute path would mean
/// the original even to a job that runs in a copy.
constexpr const char* own_folder = "\x01/";

/// Prints where a top-level module's code is, without running any of it.
constexpr const char* locate_module =
    "import importlib.util, sys; s = importlib.util.find_spec(sys.argv[1]); "
    "print([*(s.submodule_search_locations or ()), s.origin][0])";

/// Whether any word of a flag or a variable's name, such as `--out-file`, is among `words`.
bool has_word(std::string key, std::initializer_list<std::string_view> words) {
  std::ranges::replace_if(key, [](unsigned char c) { return std::isalpha(c) == 0; }, ' ');
  return std::ranges::any_of(split(lower_case(key), ' '),
                             [&](const std::string& word) { return is_one_of(word, words); });
}

bool is_shell_script(const Path& file) {
  return file.extension() == ".sh" || file.extension() == ".bash";
}

class Finder {
public:
  explicit Finder(const pb::RunSpec& spec) : spec_(spec), folder_(spec.folder()) {
    const pb::Tune& tune = spec.experiment().tune();
    for (const pb::Dimension& dimension : tune.space()) {
      for (const pb::Value& choice : dimension.choices()) {
        add_value(dimension.name(), choice);
      }
    }
    for (const pb::Point& point : tune.points()) {
      for (const pb::Value& value : point.values()) {
        add_value(value.name(), value);
      }
    }
  }

  void read_setting(const std::string& key, const nlohmann::json& value) {
    const std::string last = key.substr(key.rfind('.') + 1);
    const bool variable = key.starts_with("env.") || contains(key, ".env.");
    const bool runs =
        !variable && (key.starts_with("job.") || key.starts_with("train.")) &&
        is_one_of(last, {"command", "function", "factory", "baseline", "report", "object"});
    // Around `train`, the job is Troupe's own.
    if (runs && key.starts_with("job.") && spec_.experiment().has_train()) {
      return;
    }
    named_.runs_programs = named_.runs_programs || runs;
    base_ = folder_;
    if (variable && last != trial_variable && value.is_string()) {
      read_word(last, value);
    } else if (runs && value.is_array()) {
      std::vector<std::string> words;
      for (const nlohmann::json& word : value) {
        words.push_back(word.is_string() ? word.get<std::string>() : "");
      }
      read_words(words);
      std::ranges::for_each(words, [this](const std::string& word) { read_variables(word); });
    } else if ((runs || key == "setup") && value.is_string()) {
      const std::string text = value;
      // Such as fit.py:reward, or package.module:reward.
      const std::size_t colon =
          text.find_first_of(" \t\n") == std::string::npos && last != "command" ? text.rfind(':')
                                                                                : std::string::npos;
      const std::string line = text.substr(0, colon);
      colon == std::string::npos || line.ends_with(".py") ? read_word("", line) : add_module(line);
      read_variables(text);
    } else if (key.starts_with("train.") && last == "args") {
      for (const nlohmann::json& argument : value.flatten()) {
        if (argument.is_string()) {
          read_word("", argument);
        }
      }
    } else if (key == "job.checkpoint_dir") {
      add_path(">", value);
    }
  }

  void use_interpreter(std::string interpreter) { interpreter_ = std::move(interpreter); }
  NamedFiles take() { return std::move(named_); }

private:
  void add_value(const std::string& name, const pb::Value& value) {
    std::set<std::string>& texts = values_['{' + name + '}'];
    if (texts.size() < most_for_a_word) {
      texts.insert(value.text());
    }
    for (const pb::Value& item : value.items()) {
      add_value(name, item);
    }
  }

  /// Reads a command once more for the paths that it builds, as in `PYTHONPATH=$PWD/../src`.
  void read_variables(const std::string& command) {
    if (contains(command, '$')) {
      base_ = folder_;
      read_script(command, "");
    }
  }

  void read_if_script(const Path& file, bool original, bool sourced) {
    // A dotfile such as ~/.bashrc names the user's own tools, which are not the experiment's.
    const bool personal = !is_within(folder_, file) && file.filename().string().starts_with('.');
    if (personal || scripts_.size() >= most_scripts || scripts_.contains(file)) {
      return;
    }
    const std::string text = read_file(file, largest_script).value_or("");
    const std::string first_line = text.substr(0, text.find('\n')) + ' ';
    if (sourced || is_shell_script(file) ||
        (first_line.starts_with("#!") && contains(first_line, "sh "))) {
      scripts_.insert(file);
      read_script(text, original ? file.string() : as_word(file));
    }
  }

  void read_script(const std::string& text, const std::string& own_name) {
    const Path base = base_;
    const std::string interpreter = interpreter_;
    const bool in_script = std::exchange(in_script_, true);
    const int depth = std::exchange(depth_, 0);
    ShellVariables variables;
    variables.set("HOME", "~");
    for (const auto& [name, value] : spec_.experiment().env()) {
      variables.set(name, value);
    }
    variables.set("0", own_name);
    variables.set("BASH_SOURCE", own_name);
    for (const std::string& statement : shell_statements(text)) {
      variables.set("PWD", as_word(base_));
      read_words(shell_words(variables.expand(statement), ";|&()`"));
    }
    base_ = base;
    interpreter_ = interpreter;
    in_script_ = in_script;
    depth_ = depth;
  }

  [[nodiscard]] std::string as_word(const Path& path) const {
    return own_folder + path.lexically_relative(folder_).string();
  }

  void read_words(const std::vector<std::string>& words) {
    std::string previous;
    for (const std::string& word : words) {
      if (previous == "cd") {
        base_ = resolve(word);
      } else if (previous == "-m" || previous == "--module") {
        for (const std::string& module : filled_in(word)) {
          add_module(module);
        }
      } else if (Path(word).filename().string().starts_with("python") && !is_code(word)) {
        interpreter_ = word;
      }
      const bool is_key = (previous.starts_with('-') && !contains(previous, '=')) ||
                          previous.ends_with('>') || previous.ends_with('<') ||
                          is_one_of(previous, {"tee", "source", "."});
      if (previous != "cd") {
        read_word(is_key ? previous : "", word);
      }
      previous = previous == "tee" && word == "-a" ? previous : word;
    }
  }

  /// `key` is the flag, the variable or the redirection that the word is the value of.
  void read_word(const std::string& key, const std::string& word) {
    if (word.empty() || depth_ > deepest) {
      return;
    }
    for (const std::string& path : filled_in(word)) {
      add_path(key, path);
    }
    ++depth_;
    // It may be a shell line, as after `sh -c`.
    if (const std::vector<std::string> words = shell_words(word, ";|&()`");
        words.size() != 1 || words.front() != word) {
      read_words(words);
    } else if (const std::size_t sign = word.find_first_of("<>="); sign != std::string::npos) {
      const std::string before = word.substr(0, sign);
      word[sign] == '=' ? void() : read_word(key, before);
      read_word(word[sign] == '=' ? before : word.substr(sign, 1), word.substr(sign + 1));
    } else if (word.find_first_of(",:[") != std::string::npos) {
      for (const std::string& item : shell_words(word, ",:[]")) {
        read_word(key, item);
      }
    }
    --depth_;
  }

  /// The word once for each value that a trial can put in its placeholders.
  [[nodiscard]] std::set<std::string> filled_in(const std::string& word) const {
    std::set<std::string> words{word};
    for (const auto& [placeholder, texts] : values_) {
      if (!contains(word, placeholder)) {
        continue;
      }
      for (const std::string& partial : std::exchange(words, {})) {
        for (auto text = texts.begin(); text != texts.end() && words.size() < most_for_a_word;) {
          words.insert(replace_all(partial, placeholder, *text++));
        }
      }
    }
    return words;
  }

  [[nodiscard]] Path resolve(const std::string& word) const {
    if (word.starts_with("~/")) {
      return normal_folder(Path(environment_variable("HOME").value_or("/")) / word.substr(2));
    }
    return normal_folder(word.starts_with(own_folder) ? folder_ / word.substr(2) : base_ / word);
  }

  void add_path(const std::string& key, const std::string& word) {
    const Path path = resolve(word);
    if (word.empty() || (is_installed(path) && !is_within(folder_, path))) {
      return;
    }
    const bool original = word.starts_with('/') || word.starts_with('~');
    const bool configures = has_word(key, {"config", "conf", "cfg"});
    const bool written = key.ends_with('>') || key == "tee" ||
                         (!configures && !is_code(path) &&
                          has_word(key, {"o", "out", "output", "outfile", "outdir", "log",
                                         "logfile", "logdir", "save", "dest"}));
    if (written || has_word(key, {"out", "output", "save", "dump", "write"})) {
      named_.written.insert(path);
    }
    std::error_code missing;
    if (key == "PYTHONPATH") {
      add_code_folder(path, original);
    } else if (written && (!is_configuration(path) || key.ends_with('>'))) {
      // `--log-dir .` does not make the whole experiment an output.
      if (!is_within(path, folder_)) {
        named_.outputs.insert(path);
      }
    } else if (fs::is_regular_file(path, missing)) {
      const bool read = configures || key.ends_with('<') || is_code(path) || is_configuration(path);
      // A script also names much that it only tidies up or reports on.
      if (!in_script_ || configures || is_code(path)) {
        add_file(path, read && !written ? pb::Input::CERTAIN : pb::Input::POSSIBLE_OUTPUT,
                 original);
      }
      read_if_script(path, original, key == "source" || (key == "." && !is_code(path)));
    } else if (in_script_) {
      return;
    } else if (fs::is_directory(path, missing)) {
      add_folder(path, original);
    } else if (path.filename().string().find('*') != std::string::npos &&
               is_within(folder_, path) && word != "*") {
      std::vector<Path> matches;
      for (const std::string& name : matching_files(path.parent_path(), path.filename())) {
        matches.push_back(path.parent_path() / name);
      }
      add_few(matches, original);
    }
  }

  void add_file(const Path& file, pb::Input::Role role, bool original) {
    if (is_shell_script(file) && in_script_) {
      // The script is read for what it runs, but its folder is not searched: for ~/env.sh that
      // would be the whole home folder.
    } else if (is_code(file)) {
      add_code_folder(file.parent_path(), original);
      // Python imports from beside the target of a link.
      if (std::error_code error; fs::is_symlink(file, error)) {
        add_code_folder(
            (file.parent_path() / fs::read_symlink(file, error)).lexically_normal().parent_path(),
            original);
      }
    } else if (!is_within(folder_, file) && ::access(file.c_str(), X_OK) == 0) {
      // It is an interpreter or a tool, and not the experiment's own code.
      return;
    }
    pb::Input::Role& known = named_.files.try_emplace(file, role).first->second;
    known = std::min(known, role);
    if (original) {
      named_.originals.insert(file);
    }
  }

  /// Adds a folder's files, if it is small and below the experiment's. Any other may be shared with
  /// other work.
  void add_folder(const Path& folder, bool original) {
    if (folder != folder_ && is_within(folder_, folder) && read_folders_.insert(folder).second) {
      add_few(paths_below(folder, most_for_a_word + 1), original);
    }
  }

  void add_few(const std::vector<Path>& paths, bool original) {
    for (std::size_t i = 0; i < paths.size() && paths.size() <= most_for_a_word; ++i) {
      // Code is left to the search for source, which knows better what role it has.
      if (std::error_code missing; fs::is_regular_file(paths[i], missing) && !is_code(paths[i]) &&
                                   !is_configuration(paths[i])) {
        add_file(paths[i], pb::Input::POSSIBLE_OUTPUT, original);
      }
    }
  }

  void add_code_folder(const Path& folder, bool original) {
    if (may_hold_own_code(folder)) {
      named_.code_folders.insert(folder);
      if (original) {
        named_.originals.insert(folder);
      }
    }
  }

  /// Adds a Python module's code. If it is not in the working folder, Python is asked where it is,
  /// since it may be on PYTHONPATH or installed with `pip -e`.
  void add_module(const std::string& module) {
    const std::string top = module.substr(0, module.find('.'));
    const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (top.empty() || !std::ranges::all_of(top, in_name) || !modules_.insert(top).second) {
      return;
    }
    if (path_exists(base_ / top) || path_exists(base_ / (top + ".py"))) {
      add_code_folder(path_exists(base_ / top) ? base_ / top : base_, false);
      add_path("", replace_all(module, ".", "/") + ".py");
      return;
    }
    Workplace workplace = workplace_in(base_);
    for (const auto& [name, value] : spec_.experiment().env()) {
      set_variable(workplace.environment, name, value);
    }
    const auto located = Program(workplace).run({interpreter_, "-c", locate_module, top}, 10s);
    if (const Path place = last_line(located.value_or("")); place.is_absolute()) {
      add_code_folder(is_code(place) ? place.parent_path() : place, true);
    }
  }

  const pb::RunSpec& spec_;
  Path folder_;
  /// Where relative paths start, which `cd` changes.
  Path base_;
  int depth_ = 0;
  bool in_script_ = false;
  std::set<Path> scripts_;
  std::string interpreter_ = "python3";
  /// The values that each placeholder can take. The keys include the braces.
  std::map<std::string, std::set<std::string>> values_;
  std::set<std::string> modules_;
  std::set<Path> read_folders_;
  NamedFiles named_;
};

}  // namespace

NamedFiles find_named_files(const pb::RunSpec& spec, const Registry& registry) {
  Finder finder(spec);
  const Settings settings = list_settings(spec.experiment(), registry);
  if (const auto chosen = settings.find("train.objective.params.interpreter");
      chosen != settings.end()) {
    const auto value = nlohmann::json::parse(chosen->second);
    finder.use_interpreter(value.is_string() ? value.get<std::string>() : "python3");
  }
  for (const auto& [key, value] : settings) {
    if (!key.starts_with("tune.")) {
      finder.read_setting(key, nlohmann::json::parse(value, nullptr, false));
    }
  }
  return finder.take();
}

}  // namespace troupe
