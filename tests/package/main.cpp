#include <tenon/tenon.hpp>

#include <iostream>

int main() try {
  using namespace tenon;
  const Var x = input("x", f32, {"n"});
  const Tensor gradient = compile({x}, {grad(dot(x, x), x)})(Tensor::from<float>({1, 2, 3}, {3}))[0];
  std::cout << gradient << '\n';
  return gradient.to_vector<float>() == std::vector<float>{2, 4, 6} ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
