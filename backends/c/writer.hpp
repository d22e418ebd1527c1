// Writes one static C function over arrays. Its parameters are only those arrays that its text turns out to use.
#pragma once

#include "backends/c/module.hpp"

namespace tenon::c99 {

// Memory that a function needs while it runs. Its caller finds room for that in the workspace.
struct Scratch {
  std::string name;
  DType dtype;
  std::int64_t count;
};

// What it takes to call a function that has been written.
struct Callee {
  std::string name;
  std::vector<std::size_t> arrays;  // Those that it takes, by the order in which they were added.
  std::vector<Scratch> scratch;     // These follow.
  bool can_fail;                    // If so it returns a Fault or 0, and otherwise nothing.
};

class Writer {
 public:
  struct Parameter {
    std::string name;
    DType dtype;
    bool is_written;
  };

  // In patterns, $T and $f are those of `of_patterns`.
  Writer(Module& of_file, DType of_patterns) : module(of_file), dtype(of_patterns) {}

  // ---- Parameters. Arrays that are written overlap no other. Each gives the name back ----

  std::string add_array(std::string name, DType of_elements, bool is_written);
  // Asking twice for a name gives the same memory, with room for either.
  std::string add_scratch(std::string name, DType of_elements, std::int64_t count);

  // ---- Statements ----

  void write(std::string_view pattern, const Fills& fills = {});
  // A statement that ends the call.
  std::string failure(Fault fault);
  // `arguments` has one for each array that the callee takes, and then for its scratch. A failure is passed on.
  void call(const Callee& callee, const Texts& arguments);
  // The same with a pointer for each of its arrays, taken or not. Its scratch becomes this function's.
  void call_on(const Callee& callee, const Texts& arrays);

  // ---- Loops. One of a single step is not written, and its body is given "0" ----

  void loop(const std::string& index, std::int64_t count, FunctionRef<void(const std::string&)> body);
  // Nested, over `stem` followed by 0, 1 and so on.
  void loops(const std::string& stem, const Extents& counts, FunctionRef<void(const Texts&)> body);
  // Over the starts of whole blocks. What is left over gets a second copy of the body, so each knows its length.
  void blocks(const std::string& index, std::int64_t count, std::int64_t length,
              FunctionRef<void(const std::string& start, std::int64_t length)> body);

  // ---- The result ----

  Callee finish(const std::string& stem) const;
  // For a caller that writes the signature itself.
  std::string body() const;
  const std::vector<Parameter>& arrays() const { return arrays_; }
  const std::vector<Scratch>& scratch() const { return scratch_; }

  Module& module;
  const DType dtype;

 private:
  std::vector<Parameter> arrays_;
  std::vector<Scratch> scratch_;
  std::string text_;
  bool can_fail_ = false, has_status_ = false;
};

}  // namespace tenon::c99
