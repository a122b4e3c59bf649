#include "actors/coordinator/submission.hpp"

#include <algorithm>
#include <cctype>

#include "actors/base/floats.hpp"
#include "actors/base/hash.hpp"
#include "actors/base/npy.hpp"
#include "actors/base/objective.hpp"
#include "actors/base/optimizer.hpp"
#include "actors/base/schema_reader.hpp"
#include "actors/base/text.hpp"
#include "actors/pool/pool_manager.hpp"

namespace troupe {
namespace {

constexpr std::size_t max_name_size = 100;

/// A name becomes a folder, and part of USER/NAME@VERSION.
bool fits_in_name(unsigned char c) { return c >= ' ' && c != '/' && c != '@' && c != 0x7f; }

/// Protobuf strings must be UTF-8, which a file's name need not be.
std::string name_from(const Path& file) {
  std::string name = file.stem().string().substr(0, max_name_size);
  const bool utf8 = google::protobuf::internal::IsStructurallyValidUTF8(name);
  std::ranges::replace_if(
      name, [&](unsigned char c) { return !fits_in_name(c) || (c > 0x7f && !utf8); }, '_');
  return name.starts_with('.') ? '_' + name.substr(1) : name;
}

/// Points an error from a part's params, or about the part as a whole, at `key` in the experiment.
template <class T>
Result<T> at(const std::string& key, Result<T> result) {
  if (!result) {
    result.error().key = result.error().key.empty() ? key : key + ".params." + result.error().key;
  }
  return result;
}

Result<> check_settings(const pb::Experiment& experiment) {
  const std::string& name = experiment.name();
  if (name.empty() || name.size() > max_name_size || name.starts_with('.') ||
      !std::ranges::all_of(name, fits_in_name)) {
    return bad_setting("name", "use 1 to {} characters, with no '/' or '@' and no dot first",
                       max_name_size);
  }
  for (const auto& [variable, value] : experiment.env()) {
    if (variable.empty() ||
        variable.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      return bad_setting("env." + variable, "is not the name of a variable; write NAME: value");
    }
  }
  if (experiment.pool().resources().gpus() > 0) {
    return bad_setting("pool.resources.gpus",
                       "this version does not assign GPUs; set CUDA_VISIBLE_DEVICES under `env`");
  }
  if (static_cast<float>(experiment.train().sigma()) < 1e-30F) {
    return bad_setting("train.sigma", "is too small for float32; use at least 1e-30");
  }
  return {};
}

void add_digest(pb::RunSpec& spec, const std::string& path, const std::string& digest) {
  if (std::ranges::count(spec.files(), path, &pb::FileDigest::path) == 0) {
    pb::FileDigest& file = *spec.add_files();
    file.set_path(path);
    file.set_sha256(to_hex(digest));
  }
}

Result<std::string> read_initial(pb::RunSpec& spec) {
  const std::string& name = spec.experiment().train().initial();
  const Path file = Path(spec.folder()) / name;
  // Large enough to tell a somewhat wrong size, without reading any file whole.
  const std::string content = TRY(read_file(file, 16 * spec.dimension() + (std::size_t{64} << 20)));
  const auto values = parse_npy(content);
  if (!values) {
    return fail("cannot use {}: {}", file.string(), values.error().message);
  }
  if (values->size() != spec.dimension()) {
    return fail("{} holds {}, but the objective has dimension {}; save a vector of that size", name,
                count_of(values->size(), "value"), spec.dimension());
  }
  add_digest(spec, name, sha256({bytes_of(*values)}));
  return std::string(bytes_of(*values));
}

/// Builds each part once, to learn what it needs and to hear its complaints now.
Result<> complete(Submission& submission, const Registry& registry) {
  pb::RunSpec& spec = *submission.request.mutable_spec();
  const pb::Experiment& experiment = spec.experiment();
  TRY(check_settings(experiment));
  TRY(at("train.optimizer", registry.make<Optimizer>(experiment.train().optimizer())));
  const auto manager = TRY(at("pool", registry.make<PoolManager>(experiment.pool())));
  const auto objective =
      TRY(at("train.objective", registry.make<Objective>(experiment.train().objective())));

  spec.set_dimension(objective->dimension());
  for (const auto& [key, path] : objective->sources(spec.folder())) {
    add_digest(
        spec, path.string(),
        TRY(at("train.objective.params." + key, sha256_of_file(Path(spec.folder()) / path))));
  }
  if (experiment.train().has_initial()) {
    submission.initial = TRY(at("train.initial", read_initial(spec)));
  }
  submission.uses_other_nodes = manager->uses_other_nodes();
  if (!submission.uses_other_nodes) {
    for (std::string& variable : current_environment()) {
      submission.request.add_environment(std::move(variable));
    }
  }
  return {};
}

/// The place of the value at a key path, or of the nearest one above it that the file has.
const std::string& locate(const yaml::Node& node, std::string_view path) {
  const std::size_t dot = path.find('.');
  const yaml::Node* child = node.find(path.substr(0, dot));
  if (child == nullptr) {
    return node.where;
  }
  return dot == std::string_view::npos ? child->where : locate(*child, path.substr(dot + 1));
}

Result<Submission> read(const SubmissionOptions& options, const Registry& registry) {
  const std::string text = TRY(read_file(options.file, yaml::max_file_size));
  yaml::Node root = TRY(yaml::parse(text, options.file.string()));
  for (const std::string& assignment : options.overrides) {
    TRY(yaml::assign(root, assignment));
  }

  Submission submission;
  pb::RunSpec& spec = *submission.request.mutable_spec();
  pb::Experiment& experiment = *spec.mutable_experiment();
  TRY(read_message(root, experiment, registry,
                   {{"optimizer", "adam"}, {"pool", options.standing ? "cluster" : "processes"}}));
  if (!experiment.has_name()) {
    experiment.set_name(name_from(options.file));
  }
  spec.set_user(options.standing ? user_name() : "");
  // A pipe, such as /dev/stdin, has no folder of its own.
  spec.set_folder(
      std::filesystem::is_regular_file(options.file) && options.file != "/dev/stdin"
          ? std::filesystem::canonical(std::filesystem::absolute(options.file).parent_path())
          : std::filesystem::current_path());
  if (const Result<> checked = complete(submission, registry); !checked) {
    const Error& error = checked.error();
    return bad_input("{}: {}: {}", locate(root, error.key), error.key, error.message);
  }
  return submission;
}

}  // namespace

Result<Submission> read_submission(const SubmissionOptions& options, const Registry& registry) {
  Result<Submission> submission = without_throwing([&] { return read(options, registry); });
  if (!submission) {
    submission.error().fault = Fault::bad_input;
  }
  return submission;
}

}  // namespace troupe
