// Tensors, extents, devices, errors, and tensors in files.
#include <array>

#include "expect.hpp"

namespace released {
namespace {

static_assert(Number<float> && Number<bool> && !Number<Tensor>);
static_assert(Integer<int> && !Integer<bool> && !Integer<char> && !Integer<double>);
static_assert(boolean < u8 && u8 < i32 && i32 < i64 && i64 < f32 && DType::f32 < DType::f64);

void making_tensors() {
  const Tensor listed = Tensor::from<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  expect(listed.dtype() == f32 && listed.size() == 6);
  expect(listed.shape() == Extents{2, 3} && listed.strides() == Extents{3, 1});
  expect(Tensor::from(std::vector<bool>{true, false}, {2}).dtype() == boolean);
  expect(Tensor::from(std::vector<std::uint8_t>{1}, {1}).dtype() == u8);
  expect(Tensor::from(std::vector<short>{1}, {1}).dtype() == i32);
  expect(Tensor::from(std::vector<unsigned>{1}, {1}).dtype() == i64);
  expect(Tensor::scalar<double>(2.5).item<double>() == 2.5 && Tensor::scalar<int>(7).shape().empty());
  expect_same(Tensor::zeros({2}), Tensor::from<float>({0, 0}, {2}));
  expect_same(Tensor::zeros({1}, i32), Tensor::from<int>({0}, {1}));
  expect_same(Tensor::full({2}, 1.5), Tensor::from<float>({1.5, 1.5}, {2}));
  expect_same(Tensor::full({2}, 3, f64), tensor_of({3, 3}));
  expect_throws<ShapeError>([] { return Tensor::from<float>({1, 2, 3}, {2}); });

  std::array<double, 4> memory{1, 2, 3, 4};
  const Tensor rows = Tensor::borrow(memory.data(), {2, 2}), columns = Tensor::borrow(memory.data(), {2, 2}, {1, 2});
  memory[1] = 9;
  expect_values(rows, {1, 9, 3, 4});
  expect_values(columns, {1, 3, 9, 4});
}

void views_and_copies() {
  const Tensor whole = tensor_of({1, 2, 3, 4, 5, 6}, {2, 3}), copy = whole.clone();
  const Tensor turned = whole.transpose(), part = whole.slice(1, 1, 3), flat = whole.reshape({-1});
  const Elements<double> elements = whole.data<double>();
  elements[1] = -2;
  expect(std::span<double>(elements).size() == 6);
  expect_values(turned, {1, 4, -2, 5, 3, 6});
  expect_values(part, {-2, 3, 5, 6});
  expect_values(flat.slice(0, 0, 100, 2), {1, 3, 5});
  expect_values(copy, {1, 2, 3, 4, 5, 6});
  expect(tensor_of({-1, 2.9, 300, not_a_number}).astype(u8).to_vector<int>() == std::vector{0, 2, 255, 0});
  expect_throws<TypeError>([&] { return whole.data<float>(); });

  Tensor handle;
  expect_throws<Error>([&] { return handle.size(); });
  handle = whole;
  Tensor moved = std::move(handle);
  handle = std::move(moved);
  expect(handle.data<double>().data() == elements.data());
  expect_mentions(printed(tensor_of({12.5})), "12.5");
  expect(printed(f32) == "f32" && printed(i64) == "i64");
}

void extents() {
  const Dim rows = "rows", columns = std::string("columns"), seven = 7;
  expect(!rows.known() && seven.known() == 7 && rows != columns);
  expect((rows + 1) * (rows - 1) == rows * rows - 1);
  expect(seven / 2 == 3 && (2 * rows + 1) / 2 == rows);
  expect(printed(rows) == "rows");

  const Shape named{"batch", 784}, sized = Extents{2, 3};
  expect(named.size() == 2 && named[1] == 784 && sized == Shape{2, 3} && named != sized && Shape().empty());
  expect(printed(named) == "[batch, 784]");
  const TensorType type{f32, named};
  const auto& [dtype, shape] = type;
  expect(type == TensorType{.dtype = dtype, .shape = shape} && type != TensorType{f64, named});
}

void devices_and_limits() {
  const Tensor values = tensor_of({1, 2});
  expect(values.device() == Device::cpu() && printed(Device::cpu()) == "cpu");
  expect_values(values.to(Device::preferred()).to(Device::cpu()), {1, 2});
  expect_throws<DeviceError>([] { return Device::cuda(1000); });
  std::string first_gpu = "none";
  try {
    first_gpu = printed(Device::cuda());
  } catch (const DeviceError& error) {
    expect(*error.what() != '\0');
  }
  expect(first_gpu == "none" || first_gpu == "cuda:0");

  const Var x = input("x", f32, {"n"});
  const Function total = compile({x}, {sum(exp(x))});
  const Tensor many = scattered({100000}, 1, f32);
  set_num_threads(1);
  const float alone = total(many)[0].item<float>();
  set_num_threads(3);
  expect(total(many)[0].item<float>() == alone);

  set_memory_limit(1 << 20);
  expect_throws<LimitError>([] { return Tensor::zeros({1 << 20}); });
  set_memory_limit(0);
  expect(Tensor::zeros({1 << 20}).size() == 1 << 20);
}

template <class... Kinds>
void users_can_throw() {
  static_assert((std::derived_from<Kinds, Error> && ...) && std::derived_from<Error, std::runtime_error>);
  expect(((std::string(Kinds("ours").what()) == "ours") && ...));
}

void errors() {
  users_can_throw<Error, ShapeError, TypeError, IndexError, GraphError, NumericError, LimitError, DeviceError,
                  FileError>();
  expect_throws<ShapeError>([] { return reals({1, 2}) + reals({1, 2, 3}); });
  expect_throws<TypeError>([] { return reals({1}) & reals({1}); });
  expect_throws<IndexError>([] { return eval(reals({1, 2})[wholes({2})]); });
  expect_throws<GraphError>([] { return eval(input("missing", f32, {})); });
  expect_throws<NumericError>([] { return eval(linalg::inv(reals({1, 2, 2, 4}, {2, 2}))); });
  expect_throws<FileError>([] { return load("absent.npy"); });
}

void tensor_files() {
  const Tensor matrix = tensor_of({1, 2.5, -3, 4}, {2, 2});
  for (const char* name : {"m.npy", "m.npy.gz", "m.idx", "m.csv", "m.tsv"}) {
    save(name, matrix);
    expect_same(load(name), matrix);
  }
  const NamedTensors both{{"matrix", matrix}, {"counts", Tensor::from<int>({3, 4}, {2})}};
  for (const char* name : {"both.npz", "both.safetensors"}) {
    save(name, both);
    const NamedTensors loaded = load_named(name);
    expect(loaded.size() == 2);
    for (const auto& [key, tensor] : both) expect_same(loaded.at(key), tensor);
  }
}

void tables() {
  const Table plain = load_table(file_with("plain.csv", "a,b\n1,2\n3,4\n"));
  expect(plain.names == std::vector<std::string>{"a", "b"});
  expect_same(plain.values, tensor_of({1, 2, 3, 4}, {2, 2}));
  const auto [names, values] = Table{{"a"}, tensor_of({1, 2}, {2, 1})};
  expect(names.size() == 1 && values.size() == 2);

  const Path marked = file_with("marked.txt", "city;2020;2021\nOslo;1,500;\nRome;2,250;4\n");
  const TableOptions options{
      .delimiter = ';', .decimal = ',', .header = true, .columns = {"2021", "2020"}, .missing = -1};
  const Table chosen = load_table(marked, options);
  expect(chosen.names == options.columns);
  expect_values(chosen.values, {-1, 1.5, 4, 2.25});
  // A row index with no name, as pandas writes it, is a column like any other.
  expect_values(load_table(file_with("indexed.csv", ",a\n0,5\n1,7\n")).values, {0, 5, 1, 7});
}

void plots() {
  const Series line{.name = "our line", .x = {1, 2, 3}, .y = {1, 10, 100}};
  save_plot("plain.svg", {line, {"", {1, 2}, {2, 1}}});
  expect_mentions(contents_of("plain.svg"), "<svg");
  expect_mentions(contents_of("plain.svg"), "our line");
  PlotOptions options{.title = "Our title", .x_label = "across", .y_label = "upwards", .log_y = true};
  save_plot("log.svg", {line}, options);
  for (const char* word : {"Our title", "across", "upwards"}) expect_mentions(contents_of("log.svg"), word);
  options.log_y = false;
  save_plot("linear.svg", {line}, options);
  expect(contents_of("log.svg") != contents_of("linear.svg"));
}

int run_program(int argc, char** argv) {
  return run_checks(
      argc, argv, {making_tensors, views_and_copies, extents, devices_and_limits, errors, tensor_files, tables, plots});
}

}  // namespace
}  // namespace released

int main(int argc, char** argv) { return released::run_program(argc, argv); }
