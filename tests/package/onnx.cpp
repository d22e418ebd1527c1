// A user's program that links tenon::onnx. It saves a function to the given file, and runs what it loads from there.
#include <tenon/tenon.hpp>

#include <cstdio>

using namespace tenon;

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const Var x = input("x", f32, {"n"});
  save_onnx(argv[1], compile({x}, {sum(square(x))}));
  const Graph graph = load_onnx(argv[1]);
  return compile(graph.inputs, graph.outputs)(Tensor::from<float>({3, 4}, {2}))[0].item<float>() == 25 ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
