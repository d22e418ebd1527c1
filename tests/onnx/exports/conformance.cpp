// The conformance set. With TENON_EVERY_CHECK set, each case gets all its checks in both precisions.
#include <fmt/core.h>

#include "conformance/cases.hpp"
#include "core/dtypes.hpp"
#include "onnx/exports/cases.hpp"

namespace tenon::testing {

void conformance_cases(const TakeCase& take) {
  const bool takes_all = std::getenv("TENON_EVERY_CHECK") != nullptr;
  for (const conformance::Case& test : conformance::all_cases())
    for (const std::string_view check : conformance::checks)
      for (const DType dtype : {f32, f64}) {
        const bool is_usual = check == "hvp" || check == (dtype == f32 ? "value" : "vmap");
        if (!takes_all && !is_usual) continue;
        conformance::Feeder feed;
        const Vars outputs = outputs_for(test, check, dtype, feed);
        const Optimize optimize = check == "vmap" || check == "rop" ? Optimize::none : Optimize::full;
        take({fmt::format("{} in {} of {}", check, name_of(dtype), test.source),
              compile(feed.inputs, outputs, {.optimize = optimize}),
              {feed.arguments}});
      }
}

}  // namespace tenon::testing
