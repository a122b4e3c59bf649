#include "actors/base/policy_file.hpp"

#include <nlohmann/json.hpp>

#include "actors/base/npy.hpp"

namespace troupe {
namespace {

constexpr int note_format = 1;

Result<> read_note(const std::string& text, PolicyFile& policy) {
  try {
    const auto note = nlohmann::json::parse(text);
    if (note.at("format").get<int>() > note_format) {
      return fail("it is from a later Troupe");
    }
    policy.layout = note.value("layout", "");
    if (note.contains("observations")) {
      Moments& moments = policy.observations;
      note["observations"].at("count").get_to(moments.count);
      note["observations"].at("mean").get_to(moments.mean);
      note["observations"].at("deviation").get_to(moments.deviation);
      if (moments.mean.size() != moments.deviation.size() || moments.count <= 0) {
        return fail("the statistics in its note are damaged");
      }
    }
    return {};
  } catch (const nlohmann::json::exception&) {
    return fail("the note after its parameters is damaged");
  }
}

Result<PolicyFile> parse_policy(std::string_view content) {
  std::string note;
  PolicyFile policy{TRY(parse_npy(content, &note))};
  if (!note.empty()) {
    TRY(read_note(note, policy));
  }
  return policy;
}

}  // namespace

std::string policy_note(const std::string& layout, const pb::Observations& observations) {
  if (layout.empty() && observations.count() == 0) {
    return "";
  }
  nlohmann::json note{{"format", note_format}, {"layout", layout}};
  if (observations.count() > 0) {
    const Moments moments = moments_from(observations);
    note["observations"] = {
        {"count", moments.count}, {"mean", moments.mean}, {"deviation", moments.deviation}};
  }
  return npy_note(note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

Result<PolicyFile> read_policy(const Path& file, std::size_t dimension) {
  auto policy = parse_policy(TRY(read_file(file, 16 * dimension + (std::size_t{64} << 20))));
  return policy ? policy : fail("cannot use {}: {}", file.string(), policy.error().message);
}

std::vector<float> shifts_and_factors(const Moments& statistics, std::size_t size) {
  std::vector<float> rows(size, 0);
  rows.resize(2 * size, 1);
  for (std::size_t i = 0; i < statistics.mean.size(); ++i) {
    rows[i] = static_cast<float>(statistics.mean[i]);
    rows[size + i] =
        statistics.deviation[i] > 0 ? static_cast<float>(1 / statistics.deviation[i]) : 0;
  }
  return rows;
}

Moments moments_from(const pb::Observations& observations) {
  return {observations.count(),
          {observations.mean().begin(), observations.mean().end()},
          {observations.deviation().begin(), observations.deviation().end()}};
}

pb::Observations as_message(const Moments& moments) {
  pb::Observations observations;
  observations.set_count(moments.count);
  observations.mutable_mean()->Assign(moments.mean.begin(), moments.mean.end());
  observations.mutable_deviation()->Assign(moments.deviation.begin(), moments.deviation.end());
  return observations;
}

}  // namespace troupe
