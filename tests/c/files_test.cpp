// What `save_c` promises of its files: the interface, state, failures, names and portability.
#include <gmock/gmock.h>

#include "c/in_c.hpp"
#include "support/folder.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class SaveC : public InFolder {
 protected:
  // In the folder. It must succeed.
  std::string output_of(const std::string& command, Location where = Location::current()) const {
    const ::testing::ScopedTrace trace(where.file, where.line, command);
    const Outcome outcome = shell("cd '" + at("").string() + "' && { " + command + "; } 2>&1");
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    return outcome.output;
  }
};

// Each call gives what Tenon's own does, and fails where that throws.
void expect_same_calls(const Function& function, const std::vector<Tensors>& calls, double tolerance,
                       Location where = Location::current()) {
  CLibrary library;
  library.add(function);
  library.build(checking_compiler);
  for (const Tensors& arguments : calls) {
    CLibrary::Call call = library.prepare(0, arguments);
    const int status = call.run();
    Tensors expected;
    ASSERT_EQ(status != 0, thrown_by([&] { expected = function(arguments); }) != nullptr) << where.line;
    for (std::size_t i = 0; i < expected.size(); ++i) expect_close(call.results[i], expected[i], tolerance, where);
  }
}

Function training_step(const std::function<Updates(const Vars& parameters, const Vars& gradients)>& rule) {
  const nn::Store store;
  const nn::Linear first(store["first"], 4, 8), second(store["second"], 8, 3);
  Rng rng(7);
  const Var x = input("x", f32, {5, 4}), labels = input("labels", i64, {5});
  const Var hidden = gelu(nn::layer_norm(first(x + rng.normal({5, 4})))) * rng.bernoulli(0.8, {5, 8});
  const Var loss = nn::cross_entropy(second(hidden), labels);
  return compile({x, labels}, {loss}, {.updates = rule(store.parameters(), grad(loss, store.parameters()))});
}

TEST_F(SaveC, TwoFilesServeOneProgramInCAndInCpp) {
  const Var x = input("x", f32, {"n"}), w = shared(Tensor::from<float>({2, 3}, {2}), "w");
  const Var total = shared(Tensor::scalar<double>(10), "total");
  save_c(at("scale.c"), compile({x}, {sum(x) * w}), {.sizes = {{"n", 3}}});
  save_c(at("other.c"), compile({x}, {total}, {.updates = {{total, total + cast(sum(x), f64)}}}),
         {.arguments = {Tensor::zeros({2})}, .name = "tally"});
  written("main.c", R"(
      #include <stdio.h>
      #include <stdlib.h>
      #include "other.h"
      #include "scale.h"
      static tally_workspace workspace;
      int main(void) {
        const float x[] = {1, 2, 4};
        float y[2];
        double before;
        tally_state state;
        void *memory = malloc(SCALE_WORKSPACE_BYTES);
        tally_init(&state);
        if (sizeof workspace != tally_WORKSPACE_BYTES) return 1;
        if (scale(x, y, memory) || tally(x, &before, &state, &workspace)) return 1;
        free(memory);
        return printf("%g %g %g %g", y[0], y[1], before, state.var_total[0]) < 0;
      }
  )");
  EXPECT_EQ(output_of(std::string("cc -O2 -c scale.c other.c") + strict_c + "&& cc main.c *.o -lm && ./a.out"),
            "14 21 10 13");
  EXPECT_EQ(output_of("c++ -Wall -Wextra -pedantic -Werror -x c++ main.c -x none *.o && ./a.out"), "14 21 10 13");
  EXPECT_THAT(contents_of(at("scale.c")),
              ::testing::AllOf(HasSubstr("scale_w_1[2] = {2.0f, 3.0f}"), HasSubstr("files_test.cpp:")));
}

TEST_F(SaveC, ConstantsKeepTheirBits) {
  using Double = std::numeric_limits<double>;
  using Float = std::numeric_limits<float>;
  const Tensor reals = Tensor::from<double>({-0.0, 0.1, 1e22, 123456789012345680.0, nan, inf, -inf, Double::max(),
                                             Double::denorm_min(), Float::max(), Float::denorm_min(), -1e300},
                                            {12});
  Vars weights{shared(noise({100}, 1))};
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) weights.push_back(shared(reals.astype(dtype)));
  CLibrary library;
  library.add(compile({}, weights));
  library.build(checking_compiler);
  CLibrary::Call call = library.prepare(0, {});
  ASSERT_EQ(call.run(), 0);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    expect_close(call.results[i], weights[i].value(), 0);
    EXPECT_EQ(call.results[i].to_vector<std::int64_t>(), weights[i].value().to_vector<std::int64_t>());
  }
  EXPECT_TRUE(std::signbit(call.results.back().to_vector<double>()[0]));
}

TEST_F(SaveC, ATrainingStepFollowsTenonsAndSkipsABadBatch) {
  const Tensor x = noise({5, 4}, 1), good = labels({5}, 3, 2), bad = Tensor::from<std::int64_t>({0, 1, 3, 0, 0}, {5});
  const auto adam = [](const Vars& parameters, const Vars& gradients) { return train::adam(parameters, gradients); };
  expect_same_calls(training_step(adam), {{x, good}, {x, good}, {x, bad}, {x, good}, {x, good}}, 1e-5);
}

// Three calls fill its two pages, and the fourth finds no room.
TEST_F(SaveC, AnAttentionCacheIsState) {
  const nn::AttentionCache cache(150);
  const Var x = input("x", f32, {4, 50, 2}), keys = x[Slice{2}];
  const Var y =
      nn::attention(x, keys, keys, {.causal = true, .enable_gqa = true, .rotary = nn::RotaryOptions{}, .cache = cache});
  std::vector<Tensors> calls;
  for (const int seed : {1, 2, 3, 4}) calls.push_back({noise({4, 50, 2}, seed)});
  expect_same_calls(compile({x}, {y}, {.updates = cache.updates({y})}), calls, 1e-5);
}

TEST_F(SaveC, AFailureAfterAWriteLeavesTheStateUnchanged) {
  const Var written = input("written", i64, {}), read = input("read", i64, {});
  const auto position = [](std::int64_t i) { return Tensor::scalar<std::int64_t>(i); };
  const auto in_loop = [&](const Var& cache) {
    const auto step = [&](const Vars& c, const Vars& i) -> Step { return {{add_at(c[0], {written + i[0]}, 1)}}; };
    return scan(step, {cache}, {arange(3)}).carry[0];
  };
  for (const bool loops : {false, true}) {
    const Var cache = shared(noise({40, 16}, 1)), other = shared(noise({40, 16}, 2));
    const Var next = loops ? in_loop(cache) : add_at(cache, {written}, 1);
    // The position that is read depends on the write, so its check comes later.
    const Var row = next[read + cast(next[0][0] > 99, i64)];
    expect_same_calls(
        compile({written, read}, {row, sum(next), sum(other)}, {.updates = {{cache, next}, {other, cache}}}),
        {{position(1), position(1)},
         {position(1), position(40)},
         {position(38), position(2)},
         {position(2), position(1)},
         {position(2), position(38)}},
        1e-4);
  }
}

TEST_F(SaveC, AWriteThatNoFailureFollowsIsInPlace) {
  const Var position = input("position", i64, {}), cache = shared(Tensor::zeros({1000, 16}));
  const Var next = set_at(cache, {position}, 1);
  save_c(at("cache.c"), compile({position}, {sum(next, 0)}, {.updates = {{cache, next}}}));
  EXPECT_THAT(contents_of(at("cache.h")), ::testing::ContainsRegex("CACHE_WORKSPACE_BYTES [0-9]{2,3}\n"));
}

TEST_F(SaveC, EachFailureHasItsCode) {
  const Var a = input("a", f64, {2, 2}), singular = a * a[0][0], position = cast(a[1][1], i64);
  const auto in_loop = [&](const std::function<Var(const Var&)>& f) {
    return scan([&](const Vars& c, const Vars&) -> Step { return {{f(c[0])}}; }, {a}, {}, {.length = 3}).carry[0];
  };
  const auto endless = [&](const Var& start) {
    return while_loop([](const Vars& s) { return sum(s[0]) > 0; }, [](const Vars& s) { return Vars{s[0] + 1}; },
                      {start}, 5, {.must_finish = true})[0];
  };
  const std::vector<std::pair<Var, int>> cases{{a[position], 1},
                                               {in_loop([](const Var& x) { return x + x[cast(x[1][1], i64)]; }), 1},
                                               {linalg::solve(singular, a), 2},
                                               {linalg::solve_triangular(a - 1, a), 2},
                                               {linalg::cholesky(-a), 2},
                                               {in_loop([](const Var& x) { return linalg::cholesky(-x); }), 2},
                                               {endless(a), 3},
                                               {endless(tile(a, {30, 30})), 3}};
  CLibrary library;
  for (const auto& [output, status] : cases) library.add(compile({a}, {output}));
  library.build(checking_compiler);
  for (std::size_t i = 0; i < cases.size(); ++i)
    EXPECT_EQ(library.prepare(i, {Tensor::from<double>({1, 2, 2, 4}, {2, 2})}).run(), cases[i].second) << i;
}

TEST_F(SaveC, NamesStayNamesAndComments) {
  const std::vector<std::string> names{"*/ int broken; /*",
                                       "a?\?/",
                                       "line\n#error x\n",
                                       "back\\",
                                       "int",
                                       "class",
                                       "NAN",
                                       "M_PI",
                                       "exp",
                                       "a.b",
                                       "a/b",
                                       "a_b",
                                       "a_b_1",
                                       "\xc3\xa9t\xc3\xa9",
                                       "\xff",
                                       "",
                                       "9",
                                       "workspace",
                                       "state",
                                       "__LINE__",
                                       "$name",
                                       "{",
                                       std::string("nul\0l", 5),
                                       std::string(5000, 'x')};
  Vars inputs, outputs;
  Updates updates;
  for (const std::string& name : names) {
    const Var x = inputs.emplace_back(input(name, f32, {2})), state = shared(noise({2}, 1), name);
    const Var weight = shared(noise({2}, static_cast<int>(inputs.size())), name);
    const Var inner = cumsum(Operand(x * weight, {name.c_str(), 1}), 0).named(name);
    outputs.push_back((inner + state).named(name));
    updates.push_back({state, inner});
  }
  const Function function = compile(inputs, outputs, {.updates = updates});
  save_c(at("plain.c"), function);
  for (const char* file : {"plain.c", "plain.h"}) {
    const std::string text = contents_of(at(file));
    EXPECT_TRUE(std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }));
    EXPECT_THAT(text, HasSubstr("\\x2a/ int broken; /\\x2a"));
  }
  output_of("c++ -Wall -Wextra -pedantic -Werror -fsyntax-only -x c++ plain.h && cc -Werror -fsyntax-only plain.c");
  const Tensors arguments(names.size(), noise({2}, 1));
  expect_same_calls(function, {arguments, arguments}, 1e-6);
}

TEST_F(SaveC, AnyFileNameGivesAnIdentifier) {
  const Var x = input("x", f32, {2});
  const Function function = compile({x}, {exp(x)});
  const std::map<std::string, std::string> entry_points{{"my-net.v2", "my_net_v2"},
                                                        {"2d", "model_2d"},
                                                        {"expf", "model_expf"},
                                                        {"main", "model_main"},
                                                        {"new", "model_new"},
                                                        {"NAN", "model_NAN"},
                                                        {"in", "in"},
                                                        {"a\"b?\?-\n\\", "a_b"},
                                                        {"\xc3\xa9", "model"},
                                                        {"in_x", "in_x"},
                                                        {"PID", "PID"},
                                                        {"memcpy", "model_memcpy"},
                                                        {"vscanf", "model_vscanf"},
                                                        {"WINT_MAX", "model_WINT_MAX"}};
  for (const auto& [stem, name] : entry_points) {
    save_c(at(stem + ".c"), function);
    EXPECT_THAT(contents_of(at(stem + ".h")), HasSubstr("\nint " + name + "(const float *"));
  }
  output_of(std::string("cc -fsyntax-only ./*.c") + strict_c + "&& c++ -Werror -fsyntax-only -x c++ ./*.h");
}

TEST_F(SaveC, RefusesWhatItCannotWriteAndLeavesNoFile) {
  const Var x = input("x", f32, {"n"});
  const Function function = compile({x}, {x + 1});
  EXPECT_ERROR(ShapeError, "a number for the extent \"n\"", save_c(at("f.c"), function));
  EXPECT_ERROR(ShapeError, "no input has an extent called \"m\"",
               save_c(at("f.c"), function, {.sizes = {{"m", 1}, {"n", 1}}}));
  EXPECT_ERROR(ShapeError, "negative", save_c(at("f.c"), function, {.sizes = {{"n", -1}}}));
  EXPECT_ERROR(GraphError, "not both",
               save_c(at("f.c"), function, {.sizes = {{"n", 1}}, .arguments = {noise({1}, 1)}}));
  EXPECT_ERROR(TypeError, "\"x\"", save_c(at("f.c"), function, {.arguments = {Tensor::zeros({1}, i32)}}));
  EXPECT_ERROR(FileError, "must end in .c", save_c(at("f.h"), function, {.sizes = {{"n", 1}}}));
  EXPECT_ERROR(FileError, "No such file", save_c(at("absent/f.c"), function, {.sizes = {{"n", 1}}}));
  const Primitive own(
      "mine", {[](const Vars& in) { return TensorType{f32, in[0].shape()}; }, [](const Tensors&, const Tensor&) {},
               [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  EXPECT_ERROR(GraphError, "the primitive \"mine\"",
               save_c(at("f.c"), compile({x}, {own({x})}), {.sizes = {{"n", 1}}}));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(SaveC, ReplacesNeitherFileIfOneCannotBeWritten) {
  const Var x = input("x", f32, {2});
  for (const auto& [kept, blocked] : {std::pair("f.c", "f.h"), std::pair("g.h", "g.c")}) {
    written(kept, "old");
    create_directory(at(blocked));
    EXPECT_ERROR(FileError, std::string(blocked) + ": Is a directory",
                 save_c(at(blocked).replace_extension(".c"), compile({x}, {x + 1})));
    EXPECT_EQ(contents_of(at(kept)), "old");
  }
}

TEST_F(SaveC, TheTextDoesNotGrowWithSizesOrSteps) {
  const Var x = input("x", f32, {"steps", "width"}), w = input("w", f32, {"width", "width"});
  const auto cell = [&](const Vars& h, const Vars& item) -> Step { return {{tanh(matmul(h[0], w) + item[0])}}; };
  const Function function = compile({x, w}, {grad(sum(scan(cell, {x[0]}, {x}).carry[0]), w)});
  save_c(at("small.c"), function, {.sizes = {{"steps", 10}, {"width", 64}}});
  save_c(at("large.c"), function, {.sizes = {{"steps", 1000}, {"width", 640}}});
  EXPECT_LT(file_size(at("large.c")), 2 * file_size(at("small.c")));
}

// Its floating-point unit has no f64, so any such work would be calls of functions named __aeabi_d... or ...2d.
TEST_F(SaveC, CompilesForACortexMWithNoDoublesAndNoMutableData) {
  if (!has_program("clang-22") || !std::filesystem::exists("/usr/include/newlib"))
    GTEST_SKIP() << "Clang 22 or newlib's headers are not installed";
  const Var a = input("a", f32, {2, 2});
  const auto filter = [](const Vars& c, const Vars&) -> Step { return {{cumsum(linalg::solve(c[0], sin(c[0])), 0)}}; };
  const Var cost = l2_norm(scan(filter, {a}, {}, {.length = 3}).carry[0]) + sum(lgamma(linalg::eigh(a).values)) +
                   sum(linalg::cholesky(a)) + stddev(sort(a));
  save_c(at("control.c"), compile({a}, {grad(cost, a)}));
  const auto sgd = [](const Vars& parameters, const Vars& gradients) { return train::sgd(parameters, gradients); };
  save_c(at("training.c"), training_step(sgd));
  output_of(std::string("clang-22 --target=thumbv7em-none-eabihf -mcpu=cortex-m4 -isystem /usr/include/newlib -Os -c "
                        "-Wdouble-promotion -Wvla -Wframe-larger-than=1024 control.c training.c") +
            strict_c);
  const std::string symbols = output_of("nm control.o training.o | grep -v '[$]'");
  EXPECT_THAT(symbols, HasSubstr(" T training_init"));
  EXPECT_THAT(symbols, Not(::testing::ContainsRegex("__aeabi_(d|[a-z]*2d)|alloc| [BbDdC] ")));
}

TEST_F(SaveC, PowKeepsANaNThatNewlibsWouldLose) {
  written("newlib.h", R"(
      #include <math.h>
      #define pow(a, b) (fabs(a) == 1 && isnan(b) ? 1 : pow(a, b))
      #define powf(a, b) (fabsf(a) == 1 && isnan(b) ? 1 : powf(a, b))
  )");
  for (const DType dtype : {f32, f64}) {
    const Vars powers{pow(typed(dtype, {-1, 1, -1}), typed(dtype, {nan, nan, inf}))};
    const Feed feed = feed_for(powers);
    CLibrary library;
    library.add(compile(feed.inputs, powers));
    library.build("cc -include '" + at("newlib.h").string() + "'");
    CLibrary::Call call = library.prepare(0, feed.arguments);
    ASSERT_EQ(call.run(), 0);
    expect_close(call.results[0], Tensor::from<double>({nan, 1, 1}, {3}).astype(dtype), 0);
  }
}

}  // namespace
}  // namespace tenon::testing
