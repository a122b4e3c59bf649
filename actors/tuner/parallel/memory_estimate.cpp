#include "actors/tuner/parallel/memory_estimate.hpp"

#include <algorithm>

namespace troupe {
namespace {

using Model = pb::HybridParams::Model;

/// Rajbhandari et al., "ZeRO" (2020): 2 bytes of weight, 2 of gradient and 12 of optimizer state
/// for each parameter, which the stages share out in reverse order.
double model_bytes(const Layout& layout, const Model& model) {
  const double hidden = model.hidden_size();
  // Models that state an intermediate size have a gated MLP, with three matrices.
  const double mlp =
      model.has_intermediate_size() ? 3 * hidden * model.intermediate_size() : 8 * hidden * hidden;
  const double layers = static_cast<double>(model.num_layers()) / layout.pp;
  const double parameters =
      (layers * (4 * hidden * hidden + mlp) + hidden * model.vocab_size()) / layout.mp;
  const auto share = [&](std::uint32_t from) {
    return layout.stage >= from ? 1.0 / layout.sharding : 1.0;
  };
  return parameters * (12 * share(1) + 2 * share(2) + 2 * share(3));
}

/// Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models" (2022):
/// bytes for each token and hidden unit of one layer.
double layer_bytes(const Layout& layout, const pb::HybridParams& params, double sequence) {
  const Model& model = params.model_cfg();
  const double split = layout.mp;
  const double whole = params.use_sequence_parallel() ? split : 1;
  const int level = layout.recompute_level();
  if (level == 3) {
    return 2 / whole;
  }
  if (level == 2) {
    return 9 / whole + 16 / split;
  }
  const bool keeps_scores = level == 0 && !params.flash_attention();
  const double scores = 5 * model.num_attention_heads() * sequence / model.hidden_size();
  return 10 / whole + (24 + (keeps_scores ? scores : 0)) / split;
}

}  // namespace

double estimate_memory(const Layout& layout, const pb::HybridParams& params) {
  const Model& model = params.model_cfg();
  const double sequence = model.has_seq_length() ? model.seq_length() : model.max_sequence_length();
  const double tokens = sequence * layout.micro_batch;
  // The first stage holds a micro-batch for each stage, which makes all layers' worth.
  const double interleaving =
      layout.vpp > 1 ? 1 + (layout.pp - 1.0) / (static_cast<double>(layout.pp) * layout.vpp) : 1;
  const double activations = tokens * model.hidden_size() * layer_bytes(layout, params, sequence) *
                             model.num_layers() * interleaving;
  const double logits = layout.pp == 1 ? 4 * tokens * model.vocab_size() / layout.mp : 0;
  return (model_bytes(layout, model) + activations + logits) / (1 << 20);
}

}  // namespace troupe
