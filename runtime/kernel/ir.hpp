// The kernel IR: what one kernel does to single elements. Machine code, the interpreter and the CUDA printer read it.
//
// A routine runs its body once at each point of a grid. One call takes the points on the last two axes in any order,
// and any other axes in turn. Each value is one number, and is set once. Here is  y = relu(x + bias)  for a matrix x:
//
//     routine(a0: f32, a1: f32, a2: f32; v0, v1, v2) for v3 < v0, v4 < v1 {
//       v5: f32 = a0[v3 * v2 + v4]
//       v6: f32 = a1[v4]
//       v7: f32 = add(v5, v6)
//       v8: f32 = relu(v7)
//       a2[v3 * v2 + v4] = v8
//     }
#pragma once

#include <tenon/tensor.hpp>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include "graph/dims.hpp"
#include "ops/scalar/scalar_math.hpp"

namespace tenon::ir {

// A place in its routine's `values`.
using Value = std::uint32_t;
using Values = std::vector<Value>;

// A number of any dtype, in the low bytes.
using Word = std::uint64_t;
Word word_of(const Tensor& one_element);

struct ValueInfo {
  DType dtype;
  std::optional<Word> constant = {};  // A constant has no instruction, and may be used anywhere.
};

struct Array {
  DType dtype;
  std::optional<std::size_t> overwrites = {};       // The array whose memory it shares, element for element.
  std::optional<std::int64_t> scratch_offset = {};  // In bytes, if it is the routine's own and not the caller's.
};

// The element of an array at  offset + the sum of index * stride.  Indices and strides are i64.
struct Address {
  struct Term {
    Value index, stride;
    auto operator<=>(const Term&) const = default;
  };
  std::size_t array = 0;
  std::int64_t offset = 0;
  std::vector<Term> terms = {};
};

//            operands                results                 what it does
enum class Opcode : std::uint8_t {
  apply,   // one or two              one                     a scalar function
  cast,    // one                     one                     converts, saturating
  select,  // condition, then, else   one
  load,    //                         one                     reads its address
  store,   // value                                           writes its address
  clear,   // count                                           writes so many zeros, from its address on
  check,   // condition, position                             unless the condition holds, stops with a refusal
  branch,  // condition               what the region yields  runs the first of two regions, or else the second
  // Operands: most steps, first carries. Results: steps run, last carries. Its region takes the step's number and the
  // carries, and yields whether to go on and the next carries. A reduction is a loop that carries its total.
  loop,
};

struct Instruction;

// Instructions that run in order. They see the values of the regions around them.
struct Region {
  Values arguments = {};
  std::vector<Instruction> instructions;
  Values yields = {};
};

struct Instruction {
  Opcode opcode;
  Values operands = {}, results = {};
  Fn fn = {};                        // Of `apply`.
  Address address = {};              // Of `load`, `store` and `clear`.
  std::size_t refusal = 0;           // Of `check`.
  std::vector<Region> regions = {};  // Of `branch` and `loop`.

  bool has_address() const { return opcode == Opcode::load || opcode == Opcode::store || opcode == Opcode::clear; }
};

// Throws the error for a failed check.
using Refusal = std::function<void(std::int64_t position, Sizes sizes)>;

struct Routine {
  struct Axis {
    Value index, extent;
  };

  std::vector<Array> arrays;  // The caller's come first.
  Values parameters;          // Sizes and strides that the caller gives, so that one routine serves many.
  std::vector<Axis> grid;     // Without any axis, the body runs once.
  Region body;
  std::vector<ValueInfo> values;
  std::vector<Refusal> refusals;
  std::int64_t scratch_bytes = 0;

  DType dtype_of(Value value) const { return values[value].dtype; }
  // Of an i64.
  std::optional<std::int64_t> known(Value value) const;
};

// A routine, and what one plan gives its parameters.
struct Instance {
  Routine routine;
  Shape arguments;

  // Of a constant or a parameter.
  Dim extent_of(Value value) const;
  Shape grid() const;
};

// Calls `visit` on each instruction, those of inner regions too.
void for_each_instruction(const Region& region, const std::function<void(const Instruction&)>& visit);

// Whether the routine has a grid and only loads, computes and stores, at addresses that follow from the grid alone.
// Then neighbouring points can run together, as a vector.
bool is_vectorisable(const Routine& routine);

// Roughly how many additions each is worth, in time and in code. A routine's is that of one pass over its instructions.
std::int64_t cost_of(Fn fn);
std::int64_t cost_of(const Instruction& instruction);
std::int64_t cost_of(const Routine& routine);

// Checks scopes, types and arrays. A GraphError says what is wrong, and holds the routine's text.
void verify(const Routine& routine);

std::string to_text(const Routine& routine);
// With the parameters' values too.
std::string to_text(const Instance& instance, Sizes sizes = {});

}  // namespace tenon::ir
