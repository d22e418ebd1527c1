#include "formats/graphs/literals.hpp"

#include "core/array.hpp"
#include "graph/dims.hpp"

namespace tenon {
namespace {

constexpr int deepest_extent = 12, most_parts_of_extent = 4096;

// A sum of products of numbers, names, max(sum, 0) and floor(a / b).
class ExtentReader {
 public:
  explicit ExtentReader(Scanner& text) : text_(text) {}

  Dim sum(int depth) {
    if (depth > deepest_extent) text_.fail<LimitError>(fmt::format("extents nest at most {} deep", deepest_extent));
    std::int64_t negative = 0;
    const bool starts_negated = text_.peek() == '-' && !Scanner(text_).take_number(negative) && text_.take('-');
    Dim total = combined(std::multiplies(), starts_negated ? -1 : 1, product(depth));
    while (text_.peek() == '+' || text_.peek() == '-') {
      const int sign = text_.take('+') || !text_.take('-') ? 1 : -1;
      total = combined(std::plus(), total, combined(std::multiplies(), sign, product(depth)));
    }
    return total;
  }

 private:
  Dim combined(const auto& operation, const Dim& a, const Dim& b) const {
    Dim result = 0;
    text_.blame([&] { result = operation(a, b); });
    return result;
  }

  Dim product(int depth) {
    Dim total = factor(depth);
    while (text_.take('*')) total = combined(std::multiplies(), total, factor(depth));
    return total;
  }

  Dim closed(const Dim& dim) {
    text_.expect(')');
    return dim;
  }

  Dim side_of_quotient(int depth) { return text_.take('(') ? closed(sum(depth)) : factor(depth); }

  Dim factor(int depth) {
    if (++parts_ > most_parts_of_extent || depth > deepest_extent)
      text_.fail<LimitError>("this extent is too long, or nests too deep");
    if (std::int64_t number = 0; text_.take_number(number)) return number;
    const std::string name = text_.name("an extent");
    if (name.empty()) text_.fail("the name of an extent cannot be empty");
    if ((name != "max" && name != "floor") || !text_.take('(')) return name;
    const bool clamps = name == "max";
    const Dim first = clamps ? sum(depth + 1) : side_of_quotient(depth + 1);
    text_.expect(clamps ? ',' : '/');
    const Dim second = closed(clamps ? Dim(text_.number<int>("a number")) : side_of_quotient(depth + 1));
    return combined(clamps ? max_of : floor_quotient, first, second);
  }

  Scanner& text_;
  int parts_ = 0;
};

template <class List>
List read_list(Scanner& text, const auto& read_item) {
  List items;
  text.list('[', ']', [&] {
    if (items.size() == max_rank) text.fail<LimitError>(fmt::format("a list has at most {} items", max_rank));
    items.push_back(read_item());
  });
  return items;
}

struct FieldReader {
  Scanner& text;

  void operator()(auto*) const { text.fail("this attribute cannot be given here"); }
  void operator()(bool* flag) const { *flag = read_flag(text); }
  void operator()(int* number) const { *number = text.number<int>("a whole number"); }
  void operator()(double* number) const { *number = text.number<double>("a number"); }
  void operator()(Dim* dim) const { *dim = ExtentReader(text).sum(0); }
  void operator()(Shape* shape) const {
    *shape = read_list<Shape>(text, [&] { return ExtentReader(text).sum(0); });
  }
  template <class T>
  void operator()(std::vector<T>* list) const {
    *list = read_list<std::vector<T>>(text, [&] { return text.number<T>("a whole number"); });
  }
};

template <class T>
T read_element(Scanner& text) {
  if constexpr (std::same_as<T, bool>) {
    const auto number = text.number<unsigned>("0 or 1");
    if (number > 1) text.fail("a boolean is 0 or 1");
    return number == 1;
  } else {
    return text.number<T>(std::floating_point<T> ? "a number" : "a whole number");
  }
}

}  // namespace

Type read_type(Scanner& text) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    if (!text.take_word(name_of(dtype))) continue;
    Shape shape;
    FieldReader{text}(&shape);
    return {dtype, shape};
  }
  text.fail_for("a type, such as f32[2, 3]");
}

bool read_flag(Scanner& text) {
  if (text.take_word("true")) return true;
  if (!text.take_word("false")) text.fail_for("true or false");
  return false;
}

Scalar read_scalar(Scanner& text, DType dtype) {
  const auto as_real = [&]<class T>(T value) -> std::optional<double> {
    Scanner ahead = text;
    if (!ahead.take_number(value) || ahead.peek() != ')') return std::nullopt;
    text = ahead;
    return value;
  };
  if (const std::optional<double> real = is_float(dtype) ? with_float_type(dtype, as_real) : std::nullopt) return *real;
  return ExtentReader(text).sum(0);
}

Tensor read_elements(Scanner& text, const Type& type) {
  Tensor tensor;
  text.blame([&] {
    const Extents shape = extents_of(type.shape);
    if (std::cmp_greater(count_of(shape), text.remaining()))
      throw FileError("the text is too short for the elements of " + str(type));
    tensor = allocate_tensor(shape, type.dtype);
  });
  with_type(type.dtype, [&]<class T>(T) {
    const auto elements = tensor.data<T>();
    std::size_t count = 0;
    text.list('[', ']', [&] {
      if (count == elements.size()) text.fail(fmt::format("{} has only {} elements", str(type), count));
      elements[count++] = read_element<T>(text);
    });
    if (count < elements.size())
      text.fail(fmt::format("{} has {} elements, not {}", str(type), elements.size(), count));
  });
  return tensor;
}

void read_field(Scanner& text, const Field& field) { std::visit(FieldReader{text}, field.value); }

}  // namespace tenon
