#include "actors/node/checkpoints/save_names.hpp"

#include <re2/re2.h>

namespace troupe {

using re2::RE2;

bool is_log(const std::string& path) {
  static const RE2 logs(
      R"(tfevents|\.(?:log|out|err|csv|tsv|jsonl|wandb|html|md|pdf|png|jpe?g|gif|svg|mp4|wav)$|)"
      R"((?:log|train|out|err|loss|hist|eval|result|metric)[^/]*\.txt$)",
      RE2::Latin1);
  return RE2::PartialMatch(path, logs);
}

bool is_in_every_save(const std::string& path) {
  static const RE2 occasional(R"(best|(?:eval|result|metric)[^/]*\.json$)", RE2::Latin1);
  return !is_log(path) && !RE2::PartialMatch(path, occasional);
}

bool looks_temporary(const std::string& path) {
  static const RE2 signs(R"(tmp|partial|incomplete|\.(?:temp|part)$)", RE2::Latin1);
  return RE2::PartialMatch(path, signs);
}

std::string role_of(const std::string& path) {
  static const RE2 numbers(R"(\d+)", RE2::Latin1);
  std::string role = path;
  RE2::GlobalReplace(&role, numbers, "#");
  return role;
}

std::string step_in(const std::string& path) {
  static const RE2 number(R"((\d+))", RE2::Latin1);
  std::string step;
  RE2::PartialMatch(path, number, &step);
  return step;
}

std::string save_folder_of(const std::string& path) {
  static const RE2 folder(
      R"((?i)^((?:.*/)?(?:[^/]*(?:checkpoint|ckpt|step|epoch|iter)[-_=]?)?\d+/))", RE2::Latin1);
  std::string found;
  RE2::PartialMatch(path, folder, &found);
  return found;
}

}  // namespace troupe
