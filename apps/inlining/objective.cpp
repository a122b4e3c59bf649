#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <map>
#include "actors/base/hash.hpp"
#include "actors/process/losses.hpp"
#include "apps/inlining/compiler.hpp"
#include "apps/inlining/elf.hpp"
#include "apps/inlining/extraction.hpp"
#include "apps/inlining/modules.hpp"
#include "apps/inlining/objective.hpp"
#include "apps/inlining/sharing.hpp"
#include "messages/parts.pb.h"
#include "troupe/objective.hpp"

namespace troupe {
namespace {

using inlining::CorpusDescription;

constexpr std::size_t max_file_size = std::size_t{2} << 30;
/// The limit for compiling one module, unless train.timeout is set.
constexpr Duration compile_limit = 5min;

/// In training, each byte by which a module's machine code grows costs so many more.
constexpr double growth_penalty = 2;

/// In the features' statistics, a module counts for so many call sites at most. One of generated
/// code could otherwise set the scale for all.
constexpr double most_sites_counted = 200;

/// A module's part of the linked program's size, when a policy makes the inliner's decisions.
class InliningObjective final : public Objective {
public:
  explicit InliningObjective(pb::InliningParams params)
      : params_(std::move(params)),
        shape_(inlining::Shape::standard({params_.hidden().begin(), params_.hidden().end()})) {
    if (!params_.features().empty()) {
      shape_.features.assign(params_.features().begin(), params_.features().end());
    }
  }

  [[nodiscard]] std::size_t dimension() const override { return shape_.dimension(); }
  [[nodiscard]] std::size_t observation_size() const override { return shape_.features.size(); }
  [[nodiscard]] std::string layout() const override { return shape_.layout(); }

  void initialize(std::uint64_t seed, std::span<float> parameters) const override {
    shape_.initialize(seed, parameters);
  }

  /// Corpora from other tools do not say which functions their modules share.
  [[nodiscard]] Result<Survey> survey(
      const Path& folder,
      const std::function<Result<const Workplace*>()>& workplace) const override {
    const auto corpus = CorpusDescription::read(folder / params_.corpus());
    if (corpus && !inlining::Sharing::read(*corpus)) {
      const Workplace& place = *TRY(workplace());
      TRY(inlining::count_shared_functions(*corpus, params_.clang(), place,
                                           place.timeout.value_or(compile_limit)));
    }
    return Survey();
  }

  /// A module that cannot be read is listed too, so that the run names it when it sets it aside.
  [[nodiscard]] Result<std::vector<Item>> corpus(const Path& folder) const override {
    const auto corpus = CorpusDescription::read(folder / params_.corpus());
    if (!corpus) {
      return bad_setting("corpus", "{}", corpus.error().message);
    }
    // Each module's cost depends on the others through this.
    const std::uint64_t sharing = fingerprint(
        read_file(corpus->folder / inlining::Sharing::file_name, max_file_size).value_or(""));
    std::vector<Item> items;
    for (const std::string& module : corpus->modules) {
      const auto content = [&](const char* suffix) {
        return read_file(corpus->file(module, suffix), max_file_size).value_or("");
      };
      const std::string bitcode = content(".bc");
      const std::string rest =
          fmt::format("{}{}{}", fmt::join(corpus->global_command, " "), content(".cmd"),
                      corpus->has_thinlto ? content(".thinlto.bc") : "");
      items.push_back({module, static_cast<double>(bitcode.size()),
                       fingerprint(bitcode) + fingerprint(rest) + sharing});
    }
    return items;
  }

  Result<> prepare(const Workplace& workplace) override {
    workplace_ = &workplace;
    corpus_ = TRY(CorpusDescription::read(workplace.folder / params_.corpus()));
    compiler_ = std::make_unique<inlining::Compiler>(workplace);
    TRY(compiler_->probe(params_.clang(), shape_));
    sharing_ = inlining::Sharing::read(corpus_);
    return {};
  }

  Result<double> cost(std::span<const float> x, const std::string& module,
                      std::uint32_t /*seed*/) override {
    const Sizes ours = TRY(sizes_under(x, module, normalizer()));
    if (!stock_.contains(module)) {
      // Whether this worker has seen the module is chance, so the run must not learn from this.
      Normalizer unrecorded;
      stock_.emplace(module, TRY(sizes_under(std::vector<float>(dimension()), module, unrecorded)));
    }
    const Sizes& stock = stock_.at(module);
    // As `troupe cc` would choose.
    const inlining::CodeSize& shipped = ours.lone.beats(stock.lone) ? ours.share : stock.share;
    return validating()
               ? chosen_size(shipped)
               : chosen_size(ours.share) +
                     growth_penalty *
                         std::max(0.0, std::round(ours.share.executable - stock.share.executable));
  }

  Result<double> baseline(const std::string& module) override {
    const Sizes stock = TRY(sizes_under(std::vector<float>(dimension()), module, normalizer()));
    stock_.emplace(module, stock);
    return chosen_size(stock.share);
  }

private:
  struct Sizes {
    inlining::CodeSize share;
    inlining::LoneSize lone;
  };

  [[nodiscard]] double chosen_size(const inlining::CodeSize& size) const {
    return std::round(params_.size() == pb::InliningParams::TEXT ? size.text : size.executable);
  }

  Result<Sizes> sizes_under(std::span<const float> x, const std::string& module,
                            Normalizer& observer) {
    const Path object = TRY(compiler_->program().scratch_folder()) / "module.o";
    ::unlink(object.c_str());
    std::vector<std::string> argv = TRY(corpus_.command(module, object));
    argv.insert(argv.begin(), params_.clang());
    Normalizer own;
    own.use(observer.statistics());
    inlining::Policy policy(shape_, x, own);
    TRY(compile(std::move(argv), policy));
    Moments seen = own.take_recorded();
    seen.count = std::min(seen.count, most_sites_counted);
    observer.record(seen);
    const inlining::ObjectSize size = TRY(inlining::measure(TRY(read_file(object, max_file_size))));
    if (!sharing_) {
      return fail("{} is missing or out of date; submit the run from a machine where {} works",
                  inlining::Sharing::file_name, params_.clang());
    }
    return Sizes{sharing_->share_of(size), inlining::LoneSize(size)};
  }

  Result<> compile(std::vector<std::string> argv, inlining::Policy& policy) {
    Program& program = compiler_->program();
    const Duration limit = workplace_->timeout.value_or(compile_limit);
    const auto [event, asked] = TRY(compiler_->run(std::move(argv), policy, Clock::now() + limit));
    if (event == Program::Event::timed_out) {
      program.stop();
      return fail(Fault::lost, "{} timed out after {} (train.timeout)", params_.clang(),
                  format_seconds(to_seconds(limit)));
    }
    if (event != Program::Event::exited) {
      return stop_overdue(program, *workplace_, event);
    }
    if (!program.status().succeeded()) {
      Failure failure = ended_badly(program.status().signal != 0 ? Fault::lost : Fault::failed,
                                    params_.clang(), program);
      // A crash's backtrace is of no use here, and a damaged module takes one line to explain.
      const std::string detail = std::exchange(failure.value().detail, {});
      if (const std::size_t start = detail.find("error: "); start != std::string::npos) {
        failure.value().message +=
            ": " + detail.substr(start + 7, detail.find('\n', start) - start - 7);
      }
      return failure;
    }
    return asked ? Result<>() : fail("it is compiled without optimisation, so nothing is inlined");
  }

  pb::InliningParams params_;
  inlining::Shape shape_;
  const Workplace* workplace_ = nullptr;
  CorpusDescription corpus_;
  std::optional<inlining::Sharing> sharing_;
  /// Under the stock inliner, by module.
  std::map<std::string, Sizes> stock_;
  std::unique_ptr<inlining::Compiler> compiler_;
};

}  // namespace

void register_inlining_objective(Registry& registry) {
  registry.add<Objective, pb::InliningParams>(
      "llvm_inlining", [](const pb::InliningParams& params) -> Result<std::unique_ptr<Objective>> {
        for (const std::string& name : params.features()) {
          if (name.empty() || name.find_first_of(" ,=[]") != std::string::npos) {
            return bad_setting("features", "{} is not the name of a feature", quote(name));
          }
          if (std::ranges::count(params.features(), name) > 1) {
            return bad_setting("features", "{} is there twice", quote(name));
          }
        }
        return std::make_unique<InliningObjective>(params);
      });
}

}  // namespace troupe
