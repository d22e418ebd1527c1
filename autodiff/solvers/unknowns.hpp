// Solvers work on one vector, whatever the shapes and dtypes of the user's unknowns.
#pragma once

#include <tenon/solvers.hpp>

#include "ops/build.hpp"

namespace tenon::solvers {

using VectorMap = std::function<Var(const Var& vector)>;

class Unknowns {
 public:
  // An error unless there are some, and all are floats.
  explicit Unknowns(const Vars& like);

  // In the widest of their dtypes. `what` names the values in errors.
  Var flattened(const Vars& values, std::string_view what) const;
  // Axes before the last stay in front of each.
  Vars unflattened(const Var& vector) const;
  // The user's map on vectors, and the other way round.
  VectorMap on_vector(const Map& f) const;
  Map on_values(const VectorMap& f) const;

  const Type& vector_type() const { return vector_type_; }
  DType narrowest_dtype() const;

 private:
  Types types_;
  Type vector_type_;
};

// A function that has been traced, so that it draws the same random numbers each time it is applied. Its work that does
// not depend on its arguments is done once, outside: those values are captured.
struct Traced {
  Traced(const Vars& arguments, const Var& result);
  static Traced of(const VectorMap& f, const Type& argument);

  Var operator()(const Vars& arguments) const;
  Var operator()(const Var& argument) const { return (*this)(Vars{argument}); }
  // The same, with other values in place of the captured ones.
  Traced capturing(Vars values) const;

  Vars captured;
  Body body;  // It takes the arguments, then the captured values.
};

// `while_loop`, for steps of the library's own.
Vars repeat_while(const std::function<Var(const Vars&)>& goes_on, const Map& step, const Vars& initial,
                  std::int64_t max_steps);

// The greatest magnitude; 0 if there is none, and NaN if one is.
Var largest_of(const Var& vector);
// Numbers between 0.5 and 1.5 in no pattern that a problem would share, the same at every call.
Var irregular(const Type& type, int seed);
// For each row of a linear map, about how large it gets when each argument has its size.
Var reach_of(const VectorMap& map, const Var& sizes);

}  // namespace tenon::solvers
