// The plans of one function, made as calls need them. Each level is kept, and serves many of the next:
//
//     once                  the passes that need no sizes
//     for a class           the passes that weigh costs, then layout, scheduling and code: a Blueprint
//     for a set of sizes    extents and offsets: a Program
//
// A function without names, or with a rule that needs numbers, does all of that for each set of sizes.
#pragma once

#include <list>
#include <mutex>

#include "core/array.hpp"
#include "optim/passes.hpp"
#include "runtime/recordings.hpp"
#include "runtime/size_classes.hpp"

namespace tenon {

// The program for one set of sizes and strides.
struct Plan {
  Program program;
  std::optional<Body> unfused = {};  // For check_finite.
  std::optional<Extents> class_key = {};
  Memory memory = Memory::traded_for_time;
  std::int64_t memory_limit = 0;      // Under another, another plan might have been chosen.
  std::vector<Array> arguments = {};  // Only their dtypes, shapes and strides.
  std::vector<Array> results = {};    // Likewise.
  std::vector<bool> on_gpu = {};      // Whether each argument is on the program's GPU.
  mutable Recordings recordings = {};
  mutable bool has_run = false;  // To its end. Calls reach this through an atomic_ref.
};

class Plans {
 public:
  // The body takes the inputs and then the state. Its last results are new values for the `updated` parameters.
  Plans(Vars inputs, Body body, std::vector<std::size_t> updated, const Pipeline& pipeline, const Backend& backend,
        bool keeps_unfused);

  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> arguments);

  // As written, with numbers for its names.
  Body bound_for(std::span<const Tensor> arguments) const;
  // What the passes are given on the way to the plan for these arguments.
  Subject subject_for(std::span<const Tensor> arguments);
  const std::vector<std::size_t>& updated() const { return updated_; }

 private:
  struct Planned {
    std::shared_ptr<const Blueprint> blueprint;  // Null if each set of sizes in the class must be planned alone.
    std::optional<Body> unfused;
    Conditions conditions;
  };
  struct OfClass {
    Extents key;
    Memory memory;
    std::shared_ptr<const Planned> planned;
  };

  bool fits(const Plan& plan, std::span<const Tensor> arguments) const;
  std::vector<std::size_t> on_host(std::span<const Tensor> arguments) const;
  std::shared_ptr<Plan> make_plan(std::span<const Tensor> arguments);
  Plan first_that_fits(std::span<const Tensor> arguments);
  Plan plan_alone(std::span<const Tensor> arguments, Memory memory) const;
  std::optional<Plan> plan_by_class(std::span<const Tensor> arguments, Memory memory);
  std::shared_ptr<const Planned> planned_class(const Extents& key, std::span<const Tensor> arguments, Memory memory);
  Planned plan_class(const Extents& key, std::span<const Tensor> arguments, Memory memory);
  // `optimise` is given what to call after each pass.
  Planned planned(const Body& given, FunctionRef<Body(const Watch&)> optimise, std::vector<Shape> strides,
                  std::span<const Tensor> arguments) const;
  Body general_body();

  Vars inputs_;
  Body body_;
  std::vector<std::size_t> updated_;
  const Pipeline& pipeline_;
  const Backend& backend_;
  bool keeps_unfused_;
  Signature signature_;

  std::mutex mutex_;
  std::optional<Body> general_;
  // In both, the latest used comes first.
  std::list<OfClass> classes_;
  std::list<std::shared_ptr<const Plan>> plans_;
};

}  // namespace tenon
