#include "backends/c/preparation.hpp"

#include "autodiff/transforms.hpp"
#include "backends/c/backend.hpp"
#include "backends/c/splitting.hpp"
#include "graph/traverse.hpp"
#include "ops/build.hpp"
#include "ops/primitives/norm.hpp"
#include "runtime/compiled.hpp"

namespace tenon::c99 {
namespace {

bool is_f32_norm(const Node& node) { return node.op->is<Norm>() && node.types[0].dtype == f32; }

CompileOptions suited_to_c(const Compiled& compiled, const Body& body) {
  CompileOptions options = compiled.options();
  options.device = Device::cpu();
  options.measure = false;
  // C has no reference code to fall back on.
  for (const Pipeline::Listed& listed : compiled.pipeline().rules()) {
    if (!compiled.pipeline().is_required(listed.pass)) continue;
    std::erase(options.disable, listed.pass);
    std::erase(options.disable, listed.rule->name);
  }
  // These serve threads, large caches and generated machine code. A C compiler unrolls short loops by itself.
  options.disable = joined(options.disable, {"fuse-blocks", "fuse-rows", "fuse-sums", "fuse-lanes", "fuse-epilogue"});
  // It would square f32 in f64, which small processors have to emulate.
  if (has_node(body, is_f32_norm)) options.disable.emplace_back("lower-norm");
  return options;
}

}  // namespace

Prepared prepare(const Function& function, const Tensors& arguments, Module& module) {
  const Compiled& compiled = compiled_of(function);
  const Body whole = compiled.bound_for(arguments);
  ValueMap<bool> is_target;
  for (const Update& update : compiled.graph().updates) is_target[update.target] = true;

  Prepared prepared{{part_of(whole.parameters, 0, arguments.size()), {}}, {}, {}};
  Vars weights, constants;
  const Tensors values = snapshot_of(compiled.state());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Var &variable = compiled.state()[i], &parameter = whole.parameters[arguments.size() + i];
    module.label(values[i], variable.name());
    if (is_target[variable] || variable_of(variable).generator) {
      prepared.body.parameters.push_back(parameter);
      prepared.state.push_back(variable);
      prepared.initial_values.push_back(values[i]);
    } else {
      weights.push_back(parameter);
      constants.push_back(output_of(make_node(make_op(Constant{values[i]}), {}, Typing::strong)));
    }
  }
  prepared.body.results = substitute(whole.results, weights, constants);

  const Pipeline pipeline(suited_to_c(compiled, prepared.body), transforms);
  prepared.body = with_short_kernels(pipeline.run(std::move(prepared.body), {}, Memory::saved));
  verify(prepared.body);
  return prepared;
}

}  // namespace tenon::c99
