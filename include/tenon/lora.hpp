// Low-rank adaptation: fine-tuning a frozen weight W as W + (alpha / rank) B A, where A and B are thin.
#pragma once

#include <tenon/layers.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of `LoRA`, with PEFT's meanings and defaults.
struct LoRAOptions {
  ByName _ = {};
  std::int64_t rank = 8;
  double alpha = 8;
  double dropout = 0;  ///< Of each adapter's input, in training.
};

/// Adapters for some of a model's weights. The model's code stays as it is: pass its results through this.
///
///     const nn::LoRA lora(store, {"query", "value"}, {.rank = 4});
///     const Var logits = lora(model(x, mode), mode);
class LoRA {
 public:
  /// Freezes the store, and adapts the matrices and filters that the targets pick. A target is the end of the name of a
  /// layer or of a weight: "attn.c_proj", "in_proj_weight". B starts at zero, so at first nothing changes.
  LoRA(const Store&, const std::vector<std::string>& targets, LoRAOptions = {}, Location = Location::current());

  /// The same graph, with an adapter beside each use of an adapted weight. B A itself is never formed, so a use that is
  /// no product, convolution or look-up is a GraphError. So is a graph that has these adapters already.
  Var operator()(Operand output, const Mode&) const;
  Vars operator()(const Vars& outputs, const Mode&, Location = Location::current()) const;

  /// A store of only the adapters, to train, save and load. Those of "fc.weight" are "fc.lora_A.weight" and
  /// "fc.lora_B.weight".
  Store adapters() const;

  /// Adds the adapters to the weights, so that the model alone gives what it gave with them. They keep their values,
  /// but are switched off for good in the graphs that hold them.
  void merge(Location = Location::current()) const;

 private:
  struct Contents;
  const Contents& contents() const;

  std::shared_ptr<const Contents> contents_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
