#include "backends/c/writer.hpp"

#include <fmt/format.h>

namespace tenon::c99 {

std::string Writer::add_array(std::string name, DType of_elements, bool is_written) {
  arrays_.push_back({name, of_elements, is_written});
  return name;
}

std::string Writer::add_scratch(std::string name, DType of_elements, std::int64_t count) {
  auto known = std::ranges::find(scratch_, name, &Scratch::name);
  if (known == scratch_.end()) known = scratch_.insert(known, {name, of_elements, 1});
  known->count = std::max(known->count, count);
  return name;
}

void Writer::write(std::string_view pattern, const Fills& fills) {
  text_.append(filled(pattern, dtype, fills)).push_back('\n');
}

std::string Writer::failure(Fault fault) {
  can_fail_ = true;
  return "return " + module.macro(fault) + ";";
}

void Writer::call(const Callee& callee, const Texts& arguments) {
  if (callee.can_fail) can_fail_ = has_status_ = true;
  write(callee.can_fail ? "if ((status = $call) != 0) return status;" : "$call;",
        {{"call", fmt::format("{}({})", callee.name, fmt::join(arguments, ", "))}});
}

void Writer::call_on(const Callee& callee, const Texts& arrays) {
  Texts arguments;
  for (const std::size_t array : callee.arrays) arguments.push_back(arrays[array]);
  for (const Scratch& needed : callee.scratch)
    arguments.push_back(add_scratch(needed.name, needed.dtype, needed.count));
  call(callee, arguments);
}

void Writer::loop(const std::string& index, std::int64_t count, FunctionRef<void(const std::string&)> body) {
  if (count == 1) body("0");
  if (count <= 1) return;
  write("for (ptrdiff_t $i = 0; $i < $count; ++$i) {", {{"i", index}, {"count", count}});
  body(index);
  write("}");
}

void Writer::loops(const std::string& stem, const Extents& counts, FunctionRef<void(const Texts&)> body) {
  if (std::ranges::count(counts, 0) > 0) return;
  Texts index;
  const std::function<void()> inner_loops = [&] {
    if (index.size() == counts.size()) return body(index);
    loop(stem + std::to_string(index.size()), counts[index.size()], [&](const std::string& position) {
      index.push_back(position);
      inner_loops();
    });
  };
  inner_loops();
}

void Writer::blocks(const std::string& index, std::int64_t count, std::int64_t length,
                    FunctionRef<void(const std::string&, std::int64_t)> body) {
  if (count == 0) return;
  if (count <= length) return body("0", count);
  const std::int64_t left_over = count % length, end = count - left_over;
  write(end == length ? "{" : "for (ptrdiff_t $i = 0; $i < $end; $i += $length) {",
        {{"i", index}, {"end", end}, {"length", length}});
  body(end == length ? "0" : index, length);
  write("}");
  if (left_over == 0) return;
  write("{");
  body(std::to_string(end), left_over);
  write("}");
}

std::string Writer::body() const { return has_status_ ? "int status;\n" + text_ : text_; }

Callee Writer::finish(const std::string& stem) const {
  const auto used = words_in(text_);
  Callee callee{{}, {}, {}, can_fail_};
  Texts parameters;
  const auto takes = [&](const std::string& name, DType of_elements, bool is_written) {
    if (!used.contains(name)) return false;
    parameters.push_back(fmt::format("{}{} *restrict {}", is_written ? "" : "const ", type_name(of_elements), name));
    return true;
  };
  for (std::size_t i = 0; i < arrays_.size(); ++i)
    if (takes(arrays_[i].name, arrays_[i].dtype, arrays_[i].is_written)) callee.arrays.push_back(i);
  for (const Scratch& needed : scratch_)
    if (takes(needed.name, needed.dtype, true)) callee.scratch.push_back(needed);
  if (parameters.empty()) parameters = {"void"};
  callee.name =
      module.kernel(stem, fmt::format("{} $name({})", can_fail_ ? "int" : "void", fmt::join(parameters, ", ")),
                    can_fail_ ? body() + "return 0;" : body());
  return callee;
}

}  // namespace tenon::c99
