#include "apps/inlining/extraction.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "actors/base/machine.hpp"
#include "actors/process/program.hpp"
#include "apps/inlining/compiler.hpp"
#include "apps/inlining/elf.hpp"
#include "apps/inlining/modules.hpp"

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

/// Makes the entry's command embed bitcode. Returns whether it had to add optimisation.
bool rewrite(Entry& entry, const std::string& clang) {
  std::vector<std::string>& argv = entry.argv;
  drop_launchers(argv);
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
  std::string level = "-O0";
  for (++word; word != argv.end(); ++word) {
    const bool response_file = word->starts_with('@');
    for (const std::string& flag :
         response_file
             ? shell_words(read_file(entry.folder / word->substr(1), max_file_size).value_or(""))
             : std::vector{*word}) {
      level = flag.starts_with("-O") ? flag : level;
    }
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
  return level == "-O0";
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

class Extractor {
public:
  explicit Extractor(const CorpusDescription& corpus) : corpus_(corpus) {
    workplace_.environment = current_environment();
  }

  Result<> extract(Entry entry) {
    const Path object = TRY(program_.scratch_folder()) / "module.o";
    std::filesystem::remove(object);
    entry.argv.insert(entry.argv.end(), {"-o", object});
    workplace_.folder = entry.folder;
    TRY(program_.run(entry.argv, compile_limit));
    const std::string content = TRY(read_file(object, max_file_size));
    const std::vector<Section> sections = TRY(read_sections(content));
    for (const auto& [name, suffix] :
         {std::pair(".llvmcmd", ".cmd"), std::pair(".llvmbc", ".bc")}) {
      const auto found = std::ranges::find(sections, name, &Section::name);
      if (found == sections.end()) {
        return fail("it gives no bitcode, so it is not C or C++");
      }
      const Path file = corpus_.file(entry.module, suffix);
      TRY(make_folders(file.parent_path()));
      TRY(write_file(file, {found->content}));
    }
    return {};
  }

private:
  const CorpusDescription& corpus_;
  Workplace workplace_;
  Program program_{workplace_};
};

std::vector<Result<>> extract_all(const std::vector<Entry>& entries,
                                  const CorpusDescription& corpus, unsigned jobs,
                                  const std::function<void(std::size_t, std::size_t)>& progress) {
  std::vector<Result<>> outcomes(entries.size());
  std::atomic<std::size_t> started = 0;
  std::size_t done = 0;
  std::mutex progress_mutex;
  const auto work = [&] {
    Extractor extractor(corpus);
    for (std::size_t i = 0; (i = started++) < entries.size();) {
      outcomes[i] = without_throwing([&] { return extractor.extract(entries[i]); });
      const std::scoped_lock lock(progress_mutex);
      progress(++done, entries.size());
    }
  };
  std::vector<std::jthread> threads(std::min<std::size_t>(jobs, entries.size()));
  std::ranges::generate(threads, [&] { return std::jthread(work); });
  threads.clear();
  return outcomes;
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
    extraction.given_oz += rewrite(entry, clang) ? 1 : 0;
  }
  CorpusDescription corpus{std::filesystem::absolute(options.output)};
  TRY(make_folders(corpus.folder));

  const std::vector<Result<>> outcomes = extract_all(*entries, corpus, options.jobs, progress);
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
  TRY(corpus.write());
  extraction.modules = std::move(corpus.modules);
  return extraction;
}

}  // namespace troupe::inlining
