// Data sets over tensors.
#include <tenon/function.hpp>

#include "learning/datasets/contents.hpp"
#include "learning/train/batches.hpp"
#include "ops/build.hpp"

namespace tenon::datasets {
namespace {

// From the data and then row numbers, to those rows.
Function compile_gather(const Tensors& data) {
  const Vars whole = train::inputs_for(data, "examples");
  const Var rows = input("rows", i64, {"batch"});
  Vars batch;
  for (const Var& part : whole) batch.push_back(part[rows]);
  return compile(joined(whole, {rows}), batch, {.device = data[0].device()});
}

}  // namespace

Dataset from_tensors(Tensors data) {
  const Site site("from_tensors", Location{});
  const std::int64_t size = train::count_examples(data, "the data");
  const Loader load = [data, gather = compile_gather(data)](const Request& request) {
    return gather(joined(data, {Tensor::from(request.indices, {std::ssize(request.indices)})}));
  };
  Contents contents = contents_with(size, [load](const Reading&) { return load; }, example_types(data));
  contents.is_in_memory = true;
  return dataset_of(std::move(contents));
}

}  // namespace tenon::datasets
