#include "apps/inlining/extraction.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/process/program.hpp"
#include "apps/inlining/compiler.hpp"
#include "apps/inlining/elf.hpp"
#include "apps/inlining/modules.hpp"
#include "apps/inlining/sharing.hpp"

namespace troupe::inlining {
namespace {

constexpr std::size_t max_file_size = std::size_t{2} << 30;
constexpr Duration compile_limit = 30min;

// These would write into the project's build, or leave bitcode in place of an object.
constexpr std::array<std::string_view, 7> build_flags_with_value{
    "-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics", "--output"};
constexpr std::array<std::string_view, 6> build_flag_prefixes{
    "-M", "-Wp,-M", "--output=", "-flto", "-save-temps", "-gsplit-dwarf"};

struct Entry {
  Path folder;
  Path source;
  std::vector<std::string> argv;
  std::string module = {};
  /// Its flags were written for another compiler.
  bool is_foreign = false;
};

Result<std::vector<Entry>> read_entries(const Path& file) {
  const std::string text = TRY(read_file(file, max_file_size));
  std::vector<Entry> entries;
  try {
    for (const auto& listed : nlohmann::json::parse(text).get<std::vector<nlohmann::json>>()) {
      const Path folder = file.parent_path() / listed.at("directory").get<std::string>();
      entries.push_back({folder, (folder / listed.at("file").get<std::string>()).lexically_normal(),
                         listed.contains("arguments")
                             ? listed["arguments"].get<std::vector<std::string>>()
                             : shell_words(listed.at("command").get<std::string>())});
      if (entries.back().argv.empty()) {
        return fail("{}: the entry for {} has no command", file.string(),
                    entries.back().source.string());
      }
    }
  } catch (const nlohmann::json::exception& error) {
    return fail("{} is not a compilation database: {}", file.string(),
                json_complaint(error.what()));
  }
  return entries.empty() ? fail("{} lists no commands", file.string())
                         : Result<std::vector<Entry>>(entries);
}

/// The triple in a cross compiler's name, such as arm-none-eabi-gcc.
std::string target_of(const std::string& compiler) {
  for (const std::string_view name : {"-gcc", "-g++", "-clang", "-cc", "-c++"}) {
    const std::string prefix = compiler.substr(0, compiler.rfind(name));
    if (prefix != compiler && prefix.find('-') != std::string::npos) {
      return prefix;
    }
  }
  return "";
}

/// Replaces each `@FILE` by the words in that file, so that they can be rewritten as others are.
void expand_response_files(std::vector<std::string>& argv, const Path& folder) {
  // A file may name another, or itself.
  constexpr int most_files = 100;
  for (int files = 0; files < most_files; ++files) {
    const auto word = std::ranges::find_if(argv, [&](const std::string& one) {
      return one.starts_with('@') && path_exists(folder / one.substr(1));
    });
    if (word == argv.end()) {
      return;
    }
    const auto words = shell_words(read_file(folder / word->substr(1), max_file_size).value_or(""));
    argv.insert(argv.erase(word), words.begin(), words.end());
  }
}

/// Whether a line of clang's complaints refuses this flag. Its driver quotes the flag whole, or
/// quotes the part up to `=` and the value apart.
bool refuses(std::string_view line, const std::string& flag) {
  const auto quotes = [&](std::string_view text) {
    return contains(line, fmt::format("'{}'", text));
  };
  const std::size_t value = flag.find('=') + 1;
  return contains(line, "error: ") && flag.starts_with('-') &&
         contains_any(line, {"unknown", "unsupported", "invalid", "not supported"}) &&
         (quotes(flag) ||
          (value > 0 && quotes(flag.substr(0, value)) && quotes(flag.substr(value))));
}

/// Makes the entry's command embed bitcode. Returns the optimisation that it had asked for.
std::string rewrite(Entry& entry, const std::string& clang) {
  std::vector<std::string>& argv = entry.argv;
  drop_launchers(argv);
  expand_response_files(argv, entry.folder);
  auto word = argv.begin();
  const std::string compiler = Path(*word).filename();
  std::vector<std::string> kept{clang};
  if (clang.empty()) {
    kept = {compiler.find("clang") != std::string::npos ? *word : "clang-19"};
  }
  if (kept.front() != *word && compiler.find("++") != std::string::npos) {
    kept.emplace_back("--driver-mode=g++");
  }
  if (const std::string target = target_of(compiler); kept.front() != *word && !target.empty()) {
    kept.push_back("--target=" + target);
  }
  entry.is_foreign = !contains(compiler, "clang");
  std::string level = "-O0";
  for (++word; word != argv.end(); ++word) {
    level = word->starts_with("-O") ? *word : level;
    if (std::ranges::count(build_flags_with_value, *word) > 0 && word + 1 != argv.end()) {
      ++word;
    } else if (*word != "--" &&
               std::ranges::none_of(build_flag_prefixes, [&](std::string_view prefix) {
                 return word->starts_with(prefix);
               })) {
      kept.push_back(*word);
    }
  }
  if (level == "-O0") {
    kept.emplace_back("-Oz");
  }
  // Another compiler's warnings must not become errors.
  kept.insert(kept.end(), {"-w", "-c", "-Xclang", "-fembed-bitcode=all"});
  argv = std::move(kept);
  return level;
}

/// Names each module by its source's path below the folder that holds all sources. A source that is
/// compiled twice counts once, or it could end up in both the training and the test items.
void name_modules(std::vector<Entry>& entries) {
  std::ranges::stable_sort(entries, {}, &Entry::source);
  entries.erase(std::ranges::unique(entries, {}, &Entry::source).begin(), entries.end());
  Path root;
  const Path last = entries.back().source.parent_path();
  for (auto other = last.begin(); const Path& part : entries.front().source.parent_path()) {
    if (other == last.end() || *other++ != part) {
      break;
    }
    root /= part;
  }
  std::set<std::string> taken;
  for (Entry& entry : entries) {
    const std::string stem = entry.source.lexically_relative(root).replace_extension();
    entry.module = stem;
    for (int copy = 2; !taken.insert(entry.module).second; ++copy) {
      entry.module = fmt::format("{}-{}", stem, copy);
    }
  }
}

/// A program to run compilers with, and what it has written to stderr.
class Runner {
public:
  explicit Runner(const Workplace& like) {
    workplace_.folder = like.folder;
    workplace_.environment = like.environment;
    workplace_.print = [this](std::string_view text) {
      constexpr std::size_t most_kept = 1 << 16;
      complaints_ += text.substr(0, most_kept - complaints_.size());
    };
  }

  Result<Path> fresh_object() {
    Path object = TRY(program_.scratch_folder()) / "module.o";
    std::filesystem::remove(object);
    return object;
  }

  Result<> run(const std::vector<std::string>& argv, const Path& folder, Duration limit) {
    workplace_.folder = folder;
    complaints_.clear();
    return program_.run(argv, limit).map([](const std::string&) {});
  }

  [[nodiscard]] const std::string& complaints() const { return complaints_; }

private:
  std::string complaints_;
  Workplace workplace_;
  Program program_{workplace_};
};

/// Calls `work(runner, i)` for each i below `count`, on so many threads.
void run_all(std::size_t count, unsigned jobs, const Workplace& workplace,
             const std::function<void(Runner&, std::size_t)>& work) {
  std::atomic<std::size_t> started = 0;
  std::vector<std::jthread> threads(std::min<std::size_t>(jobs, count));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Runner runner(workplace);
      for (std::size_t i = 0; (i = started++) < count;) {
        work(runner, i);
      }
    });
  }
}

/// Adds the flags that it has to leave out to `dropped`.
Result<ObjectSize> extract(Runner& runner, Entry entry, const CorpusDescription& corpus,
                           std::vector<std::string>& dropped) {
  const Path object = TRY(runner.fresh_object());
  entry.argv.insert(entry.argv.end(), {"-o", object});
  for (Result<> ran; !(ran = runner.run(entry.argv, entry.folder, compile_limit));) {
    const std::vector<std::string> lines = split(runner.complaints(), '\n');
    const auto refused = std::ranges::stable_partition(entry.argv, [&](const std::string& flag) {
      return std::ranges::none_of(lines,
                                  [&](const std::string& line) { return refuses(line, flag); });
    });
    if (!entry.is_foreign || refused.empty()) {
      return Failure(ran.error());
    }
    dropped.insert(dropped.end(), refused.begin(), refused.end());
    entry.argv.erase(refused.begin(), refused.end());
  }
  const std::string content = TRY(read_file(object, max_file_size));
  const std::vector<Section> sections = TRY(read_sections(content));
  for (const auto& [name, suffix] : {std::pair(".llvmcmd", ".cmd"), std::pair(".llvmbc", ".bc")}) {
    const auto found = std::ranges::find(sections, name, &Section::name);
    if (found == sections.end()) {
      return fail("it gives no bitcode, so it is not C or C++");
    }
    const Path file = corpus.file(entry.module, suffix);
    TRY(make_folders(file.parent_path()));
    TRY(write_file(file, {found->content}));
  }
  return measure(content);
}

}  // namespace

Result<Extraction> extract_corpus(const ExtractionOptions& options,
                                  const std::function<void(std::size_t, std::size_t)>& progress) {
  const Path file = std::filesystem::absolute(std::filesystem::is_directory(options.database)
                                                  ? options.database / "compile_commands.json"
                                                  : options.database);
  if (!path_exists(file)) {
    return bad_input("there is no {}; CMake writes one with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                     file.string());
  }
  auto entries = read_entries(file);
  if (!entries) {
    return bad_input("{}", entries.error().message);
  }
  name_modules(*entries);
  // Each entry runs in its own folder.
  const std::string clang = options.clang.find('/') == std::string::npos
                                ? options.clang
                                : std::filesystem::absolute(options.clang).string();
  Extraction extraction;
  for (Entry& entry : *entries) {
    ++extraction.levels[rewrite(entry, clang)];
  }
  CorpusDescription corpus{std::filesystem::absolute(options.output)};
  TRY(make_folders(corpus.folder));

  Workplace workplace;
  workplace.environment = current_environment();
  std::vector<Result<>> outcomes(entries->size());
  Sharing sharing;
  std::size_t done = 0;
  std::mutex mutex;
  run_all(entries->size(), options.jobs, workplace, [&](Runner& runner, std::size_t i) {
    std::vector<std::string> dropped;
    const auto size =
        without_throwing([&] { return extract(runner, (*entries)[i], corpus, dropped); });
    const std::scoped_lock lock(mutex);
    outcomes[i] = size.map([&](const ObjectSize& object) {
      sharing.count(object);
      extraction.dropped_flags.insert(dropped.begin(), dropped.end());
    });
    progress(++done, entries->size());
  });
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    if (outcomes[i]) {
      corpus.modules.push_back((*entries)[i].module);
    } else {
      extraction.skipped.push_back({(*entries)[i].source, outcomes[i].error()});
    }
  }
  if (corpus.modules.empty()) {
    const auto& [source, why] = extraction.skipped.front();
    return Failure(Error{Fault::failed,
                         fmt::format("no entry gave a module; for {}: {}", source, why.message),
                         why.detail});
  }
  TRY(sharing.write(corpus));
  TRY(corpus.write());
  extraction.modules = std::move(corpus.modules);
  return extraction;
}

Result<> count_shared_functions(const CorpusDescription& corpus, const std::string& clang,
                                const Workplace& workplace, Duration limit) {
  Sharing sharing;
  bool any = false;
  std::mutex mutex;
  run_all(corpus.modules.size(), usable_cpus(), workplace, [&](Runner& runner, std::size_t i) {
    std::ignore = without_throwing([&]() -> Result<> {
      const Path object = TRY(runner.fresh_object());
      std::vector<std::string> argv = TRY(corpus.command(corpus.modules[i], object));
      argv.insert(argv.begin(), clang);
      TRY(runner.run(argv, workplace.folder, limit));
      const ObjectSize size = TRY(measure(TRY(read_file(object, max_file_size))));
      const std::scoped_lock lock(mutex);
      sharing.count(size);
      any = true;
      return {};
    });
  });
  // If none compiles, the run will say why.
  const Result<> written = any ? sharing.write(corpus) : Result<>();
  return written ? written
                 : fail(
                       "the corpus needs a list of the functions that its modules share, so its "
                       "folder must be writable once: {}",
                       written.error().message);
}

}  // namespace troupe::inlining
