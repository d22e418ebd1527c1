// Saves functions as C, compiles them all as one shared library, and calls them.
#pragma once

#include <dlfcn.h>
#include <unistd.h>
#include <tenon/c.hpp>
#include <tenon/error.hpp>
#include <tenon/graph.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>

#include "support/shell.hpp"

namespace tenon::testing {

inline constexpr const char* strict_c = " -std=c99 -Wall -Wextra -pedantic -Werror ";

class CLibrary {
 public:
  // One function, with memory for its calls.
  class Call {
   public:
    // The status that it returns.
    int run() { return entry_(pointers_.data()); }

    Tensors results;

   private:
    friend CLibrary;
    int (*entry_)(void**) = nullptr;
    Tensors arguments_;
    std::vector<std::byte> workspace_;
    std::vector<void*> pointers_;
  };

  CLibrary() { create_directories(folder_); }
  CLibrary(const CLibrary&) = delete;
  CLibrary& operator=(const CLibrary&) = delete;
  ~CLibrary() {
    std::error_code ignored;
    remove_all(folder_, ignored);
  }

  // Its number. Its extents must have no names.
  std::size_t add(const Function& function) {
    const std::string name = "f" + std::to_string(graphs_.size());
    save_c(folder_ / (name + ".c"), function);
    const Graph& graph = graphs_.emplace_back(graph_of(function));
    std::string arrays;
    const std::size_t count = graph.inputs.size() + graph.outputs.size();
    for (std::size_t i = 0; i < count; ++i) arrays += "p[" + std::to_string(i) + "], ";

    std::ofstream all(source(), std::ios::app);
    all << "#include \"" << name << ".c\"\nconst size_t bytes_" << name << " = " << name << "_WORKSPACE_BYTES;\n";
    all << "int call_" << name << "(void **p) {\n";
    if (has_state(name)) {
      all << "static " << name << "_state state;\nstatic int calls;\nif (calls++ == 0) " << name << "_init(&state);\n";
      arrays += "&state, ";
    }
    all << "return " << name << "(" << arrays << "p[" << count << "]);\n}\n";
    return graphs_.size() - 1;
  }

  // The file that includes all the others.
  std::filesystem::path source() const { return folder_ / "all.c"; }

  // `compiler` is a command with its flags. Any warning is an Error. State starts afresh.
  void build(const std::string& compiler) {
    const std::string library = folder_ / "all.so";
    library_.reset();
    const Outcome outcome =
        shell(compiler + strict_c + "-shared -fPIC '" + source().string() + "' -o '" + library + "' -lm 2>&1");
    if (outcome.status != 0) throw Error(compiler + " failed:\n" + outcome.output.substr(0, 4000));
    library_.reset(dlopen(library.c_str(), RTLD_NOW));
    if (!library_) throw Error("the library cannot be loaded");
  }

  // The workspace starts full of NaNs and the results of threes, so that what is not written shows.
  Call prepare(std::size_t number, const Tensors& arguments) const {
    constexpr std::size_t alignment = 64;
    const std::string name = "f" + std::to_string(number);
    Call call;
    call.entry_ = reinterpret_cast<int (*)(void**)>(dlsym(library_.get(), ("call_" + name).c_str()));
    for (const Tensor& argument : arguments) call.arguments_.push_back(argument.clone());
    for (const Var& output : graphs_[number].outputs) {
      Extents shape;
      for (const Dim& extent : output.shape()) shape.push_back(extent.known().value_or(-1));
      call.results.push_back(Tensor::full(shape, 3, output.dtype()));
    }
    for (const Tensors* list : {&call.arguments_, &call.results})
      for (const Tensor& tensor : *list) call.pointers_.push_back(first_element(tensor));

    const std::size_t bytes = *static_cast<const std::size_t*>(dlsym(library_.get(), ("bytes_" + name).c_str()));
    std::size_t room = bytes + alignment;
    call.workspace_.assign(room, std::byte{0xFF});
    void* start = call.workspace_.data();
    call.pointers_.push_back(std::align(alignment, bytes, start, room));
    return call;
  }

 private:
  static void* first_element(const Tensor& tensor) {
    switch (tensor.dtype()) {
      case boolean: return tensor.data<bool>().data();
      case u8: return tensor.data<std::uint8_t>().data();
      case i32: return tensor.data<std::int32_t>().data();
      case i64: return tensor.data<std::int64_t>().data();
      case f32: return tensor.data<float>().data();
      case f64: break;
    }
    return tensor.data<double>().data();
  }

  bool has_state(const std::string& name) const {
    std::ifstream header(folder_ / (name + ".h"));
    return std::string(std::istreambuf_iterator<char>(header), {}).find(name + "_state") != std::string::npos;
  }

  static inline int libraries_made = 0;
  std::filesystem::path folder_ = std::filesystem::temp_directory_path() /
                                  ("tenon-c-" + std::to_string(getpid()) + "-" + std::to_string(libraries_made++));
  std::vector<Graph> graphs_;
  std::unique_ptr<void, int (*)(void*)> library_{nullptr, dlclose};
};

}  // namespace tenon::testing
