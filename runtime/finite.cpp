// `where(x > 0, log(x), 0)` makes NaN on purpose. So a fault marks its elements, the marks follow elementwise work and
// views, and only a mark that gets any further is an error.
#include "runtime/finite.hpp"

#include <cmath>

#include "core/array.hpp"
#include "graph/evaluator.hpp"
#include "graph/leaves.hpp"
#include "ops/distributed/buckets.hpp"
#include "ops/primitives/elementwise.hpp"
#include "runtime/node_kernels.hpp"

namespace tenon {
namespace {

using Numbers = std::vector<double>;

bool any_element(const Tensor& tensor, const auto& test) {
  if (!is_float(tensor.dtype())) return false;
  const Tensor dense = as_dense(tensor);
  return with_float_type(tensor.dtype(), [&]<class T>(T) { return std::ranges::any_of(dense.data<T>(), test); });
}

bool is_finite(const Tensor& tensor) {
  return !any_element(tensor, [](auto x) { return !std::isfinite(x); });
}

bool exists(const Tensor& tensor) { return Access::array(tensor) != nullptr; }
const char* kind_of(double x) { return std::isnan(x) ? "a NaN" : "an infinity"; }

// isnan compares a value with itself, and isfinite with infinity.
bool tests_for_faults(const Node& node) {
  if (node.types[0].dtype != boolean || node.operands.size() != 2 || !is_float(node.operands[0].dtype())) return false;
  const auto* bound = made_by<Full>(node.operands[1]);
  return node.operands[0].is(node.operands[1]) || (bound != nullptr && !is_finite(bound->element()));
}

class Checker final : public Evaluator {
 public:
  explicit Checker(const Backend& backend) : kernels_(backend) {}

  // The values that a loop or a branch is given have been checked already.
  void enter(const Body& body, Tensors& arguments) override {
    if (std::exchange(has_entered_, true)) return;
    for (std::size_t i = 0; i < arguments.size(); ++i)
      marks_[body.parameters[i]] =
          marks_of_leaf(node_of(body.parameters[i])->origin, arguments[i], describe(body.parameters[i]), false);
  }

  Tensors run(const Node& node, const Tensors& operands) override {
    const Traits& traits = node.op->traits();
    const Tensors incoming = marks_[node.operands];
    if (!traits.elementwise && !traits.view)
      std::ranges::for_each(incoming, [&](const Tensor& marks) { refuse(marks); });
    Tensors results = runs_bodies(node) ? reference_results(node, operands) : kernels_.run(node, operands);
    if (traits.elementwise) {
      marks_[node] = marks_after(node, operands, incoming, results[0]);
    } else if (traits.view) {
      marks_[node] = exists(incoming[0]) ? viewed(node, incoming[0]) : Tensor();
    } else if (node.operands.empty()) {
      marks_[node] = marks_of_leaf(node.origin, results[0], "a constant", true);
    } else if (node.op->is<FinishExchange>()) {
      Tensors marks;
      for (const Tensor& result : results)
        marks.push_back(marks_of_leaf(node.origin, result, "the ranks' result", false));
      marks_.set(node, marks);
    } else if (NodeKernels::has_own_kernel(node)) {
      for (const Tensor& result : results) check_whole(node, operands, result);
    }
    return results;
  }

  void leave(const Body& body) override {
    for (const Tensor& marks : marks_[body.results]) refuse(marks);
  }

 private:
  // An element's mark is 0, or one more than its fault's place in the list.
  struct Fault {
    Origin origin;
    std::string message;
  };

  std::int32_t mark_for(const Origin& origin, std::string message) {
    faults_.push_back({origin, std::move(message)});
    return static_cast<std::int32_t>(faults_.size());
  }

  static std::int32_t earlier(std::int32_t a, std::int32_t b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

  void refuse(const Tensor& marks) const {
    if (!exists(marks)) return;
    std::int32_t first = 0;
    for (const std::int32_t mark : marks.data<std::int32_t>()) first = earlier(first, mark);
    if (first == 0) return;
    const Fault& fault = at(faults_, first - 1);
    const Site site(fault.origin);
    fail<NumericError>("{}", fault.message);
  }

  static Tensor viewed(const Node& node, const Tensor& marks) {
    Tensor seen = allocate_tensor(extents_of(node.types[0].shape), i32);
    node.op->reference({marks}, {seen});
    return seen;
  }

  // A constant's infinities are deliberate, and so is -inf in an argument, which is a mask.
  Tensor marks_of_leaf(const Origin& origin, const Tensor& value, const std::string& name, bool is_constant) {
    const auto is_faulty = [&](double x) { return std::isnan(x) || (x == infinity && !is_constant); };
    if (!any_element(value, is_faulty)) return {};
    const Numbers elements = value.to_vector<double>();
    const auto first = static_cast<std::size_t>(std::ranges::find_if(elements, is_faulty) - elements.begin());
    const std::string message =
        fmt::format("{} holds {}{}", name, kind_of(elements[first]), place_of(first, value.shape()));
    const std::int32_t mark = mark_for(origin, message);
    Tensor marks = allocate_tensor(value.shape(), i32);
    std::ranges::transform(elements, marks.data<std::int32_t>().begin(),
                           [&](double x) { return is_faulty(x) ? mark : 0; });
    return marks;
  }

  Tensor marks_after(const Node& node, const Tensors& operands, const Tensors& incoming, const Tensor& result) {
    const Op& op = *node.op;
    if (tests_for_faults(node) || (std::ranges::none_of(incoming, exists) && is_finite(result))) return {};
    std::vector<Numbers> x;
    std::vector<const std::int32_t*> from;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      x.push_back(operands[k].to_vector<double>());
      from.push_back(exists(incoming[k]) ? incoming[k].data<std::int32_t>().data() : nullptr);
    }
    const Numbers y = result.to_vector<double>();
    const Tensor marks = Tensor::zeros(result.shape(), i32);
    const auto own = marks.data<std::int32_t>();
    const bool chooses = op.is<Where>(), absorbs = is_function(op, Fn::absorbing_multiply);
    std::int32_t fresh = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      bool had_infinity = false;
      for (std::size_t k = 0; k < x.size(); ++k) {
        const bool is_dropped = chooses ? k != (x[0][i] != 0 ? 1U : 2U) : absorbs && x[1 - k][i] == 0;
        if (from[k] != nullptr && !is_dropped) own[i] = earlier(own[i], from[k][i]);
        had_infinity |= std::isinf(x[k][i]);
      }
      if (own[i] != 0 || std::isfinite(y[i]) || (had_infinity && std::isinf(y[i]))) continue;
      if (fresh == 0) fresh = mark_for(node.origin, fault_at(op, x, y[i], i, result.shape()));
      own[i] = fresh;
    }
    return std::ranges::count(own, 0) == std::ssize(own) ? Tensor() : marks;
  }

  static std::string fault_at(const Op& op, const std::vector<Numbers>& x, double y, std::size_t i,
                              const Extents& shape) {
    std::string operands;
    for (const Numbers& operand : x) operands += fmt::format("{}{:g}", operands.empty() ? "" : ", ", operand[i]);
    return fmt::format("{}({}) made {}{}", op.name(), operands, kind_of(y), place_of(i, shape));
  }

  static void check_whole(const Node& node, const Tensors& operands, const Tensor& result) {
    if (is_finite(result)) return;
    const auto was_given = [&](double value) {
      return std::ranges::any_of(operands,
                                 [&](const Tensor& x) { return any_element(x, [&](double e) { return e == value; }); });
    };
    const bool had_greatest = was_given(infinity), had_least = was_given(-infinity);
    const Numbers y = result.to_vector<double>();
    for (std::size_t i = 0; i < y.size(); ++i) {
      if (std::isfinite(y[i]) || (had_greatest && y[i] == infinity) || (had_least && y[i] == -infinity)) continue;
      const Site site(node.origin);
      fail<NumericError>("{} made {}{}", node.op->name(), kind_of(y[i]), place_of(i, result.shape()));
    }
  }

  NodeKernels kernels_;
  ValueMap<Tensor> marks_;  // In i32; empty where no element is marked.
  std::vector<Fault> faults_;
  bool has_entered_ = false;
};

}  // namespace

void check_finite(const Body& body, const Tensors& arguments, const Backend& backend) {
  const TrapsOff traps_off;
  Checker checker(backend);
  checker.evaluate(body, arguments);
}

}  // namespace tenon
