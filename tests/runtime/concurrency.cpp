// The `threads` preset runs these under ThreadSanitizer.
#include <thread>

#include "support/check.hpp"
#include "support/noise.hpp"

namespace tenon::testing {
namespace {

// They are numbered from 1.
void on_four_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int n = 1; n <= 4; ++n) threads.emplace_back(work, n);
}

TEST(Concurrency, CallsFromSeveralThreadsTakeTurnsOnlyOverState) {
  const Var x = input("x", i64, {"n"}), a = shared(Tensor::zeros({1000}, i64)), b = shared(Tensor::zeros({1000}, i64));
  const Function add = compile({x}, {}, {.updates = {{a, a + sum(x)}, {b, b - sum(x)}}});
  const Function balance = compile({x}, {amax(abs(b + a)) + sum(x)});
  on_four_threads([&](int n) {
    for (int call = 0; call < 200; ++call) {
      add(Tensor::full({n}, 1, i64));
      EXPECT_EQ(balance(Tensor::full({n}, 1, i64))[0].item<int>(), n);
    }
  });
  EXPECT_EQ(a.value().to_vector<int>().back(), 200 * 10);
}

TEST(Concurrency, KeptFormsOfWeightsAreNeverStaleNorHalfMade) {
  const Var x = input("x", f32, {"n", 128}), w = shared(Tensor::zeros({128, 256}));
  const Function count = compile({}, {}, {.updates = {{w, w + 1}}});
  const Function mismatch = compile({x}, {amax(abs(matmul(x, w) - 128 * w[0][0]))});
  on_four_threads([&](int n) {
    for (int call = 1; call <= 60; ++call) {
      if (n == 1 && call % 5 == 0) count();
      EXPECT_EQ(mismatch(Tensor::full({std::int64_t{20} * n, 128}, 1))[0].item<float>(), 0);
    }
  });
}

TEST(Concurrency, BitsDoNotDependOnTheThreadCount) {
  const auto trained = [](int threads) {
    set_num_threads(threads);
    const Vars w{shared(noise({300, 201}, 1, 0.1)), shared(noise({201}, 2)), shared(noise({201, 10}, 3, 0.1))};
    const Var logits = matmul(tanh(matmul(constant(noise({130, 300}, 4)), w[0]) + w[1]), w[2]);
    const Var loss = nn::cross_entropy(logits, constant(labels({130}, 10, 5)));
    const Function step = compile({}, {loss}, {.updates = train::adam(w, grad(loss, w))});
    for (int i = 0; i < 3; ++i) step();
    return w[0].value().to_vector<float>();
  };
  EXPECT_EQ(trained(1), trained(2));
  EXPECT_EQ(trained(1), trained(5));
}

TEST(Concurrency, AScatterWritesEachPlaceInOrderWhetherOrNotItsRowsRepeat) {
  set_num_threads(2);
  const Var columns = fed(labels({200, 100}, 30, 1)), values = fed(noise({200, 100}, 2));
  for (const Var& rows : {arange(200), mod(arange(200), 100), 199 - arange(200)}) {
    const Var y = set_at(zeros({200, 30}), {expand_dims(fed(eval(rows)), 1), columns}, values);
    std::vector<float> expected(6000);
    const auto row = eval(rows).to_vector<std::size_t>(), column = value_of(columns).to_vector<std::size_t>();
    const std::vector<float> written = value_of(values).to_vector<float>();
    for (std::size_t i = 0; i < written.size(); ++i) expected[row[i / 100] * 30 + column[i]] = written[i];
    EXPECT_EQ(value_of(y).to_vector<float>(), expected);
  }
}

TEST(Concurrency, BatchesServeSeveralThreadsThatJumpAboutAndMeetErrors) {
  const Var x = input("x", i64, {"n"});
  const auto example = [](std::int64_t index) {
    if (index == 7) throw std::domain_error("no seven");
    return Tensors{Tensor::scalar<std::int64_t>(index)};
  };
  const auto open = [](std::uint64_t) -> datasets::Stream {
    return [index = 0]() mutable { return Tensors{Tensor::scalar<std::int64_t>(index++ % 10)}; };
  };
  const Function twice = compile({x}, {2 * x});
  const train::BatchOptions options{.size = 2, .shuffle = false, .workers = 3};
  const train::Batches indexed(datasets::map(datasets::from_examples(10, example), twice), options);
  const train::Batches streamed(datasets::map(datasets::from_stream(open, {.size = 10}), twice), options);
  on_four_threads([&](int n) {
    for (int step = 0; step < 60; step += n) {
      const std::vector<int> expected{step % 5 * 4, step % 5 * 4 + 2};
      EXPECT_EQ(streamed.at(step)[0].to_vector<int>(), expected);
      if (step % 5 == 3)
        EXPECT_ERROR(std::domain_error, "no seven", indexed.at(step));
      else
        EXPECT_EQ(indexed.at(step)[0].to_vector<int>(), expected);
    }
  });
}

TEST(Concurrency, ASnapshotIsNeverHalfWritten) {
  const Var w = shared(Tensor::zeros({50'000}));
  const Function count = compile({}, {}, {.updates = {{w, w + 1}}});
  on_four_threads([&](int n) {
    for (int turn = 0; turn < 30; ++turn) {
      if (n == 1) w.set_value(Tensor::full({50'000}, turn));
      if (n == 2) count();
      const std::vector<float> seen = w.value().to_vector<float>();
      EXPECT_EQ(seen.front(), seen.back());
    }
  });
}

TEST(Concurrency, AStateDictIsFromOneMoment) {
  const nn::Store store;
  const Var a = store.parameter("a", zeros({5000})), b = store.parameter("b", zeros({5000}));
  const Function count = compile({}, {}, {.updates = {{a, a + 1}, {b, b + 1}}});
  on_four_threads([&](int n) {
    for (int turn = 0; turn < 100; ++turn) {
      if (n <= 2) count();
      const NamedTensors seen = store.state_dict();
      EXPECT_EQ(seen.at("a").data<float>()[0], seen.at("b").data<float>()[0]);
      if (n == 3) store.load_state_dict(seen);
    }
  });
}

TEST(Concurrency, ThreadsDifferentiateCompileAndDropOneGraph) {
  const Var x = input("x", f64, {"n"});
  const auto add_square = [](const Vars& total, const Vars& item) { return Step{{total[0] + square(item[0])}}; };
  Vars costs(5, scan(add_square, {zeros({}, f64)}, {x}).carry[0]);
  costs[0] = Var();
  on_four_threads([&](int n) {
    const Var cost = std::move(costs[static_cast<std::size_t>(n)]);
    for (int turn = 0; turn < 5; ++turn) {
      const Function slope = compile({x}, {grad(n * cost, x)});
      EXPECT_EQ(slope(Tensor::full({3}, 1, f64))[0].to_vector<int>(), std::vector(3, 2 * n));
    }
  });
}

TEST(Concurrency, AThreadsLastDestructorCanStillBuildAGraph) {
  struct LastWords {
    Var& said;
    ~LastWords() { said = said * 2; }
  };
  Var value;
  std::thread([&] {
    thread_local const LastWords last_words{value};
    value = arange(3) + 1;
  }).join();
  EXPECT_EQ(compile({}, {value})()[0].to_vector<int>(), (std::vector{2, 4, 6}));
}

TEST(Concurrency, CallsWithThreadsOfTheirOwnRunSideBySide) {
  set_num_threads(2);
  const Var x = input("x", f32, {"batch", 8, 20, 20}), filter = shared(noise({16, 8, 3, 3}, 1));
  const Var features = reshape(max_pool2d(relu(conv2d(x, filter)), 2), {x.dim(0), 16 * 81});
  const Var loss = sum(square(cumsum(softmax(matmul(transpose(features), features)), 1)));
  const Function f = compile({x}, {grad(loss, filter)});
  const auto gradient = [&](int n) { return f(noise({4 + n % 2, 8, 20, 20}, n, 0.01))[0].to_vector<float>(); };
  std::vector<std::vector<float>> together(5);
  on_four_threads([&](int n) { together[static_cast<std::size_t>(n)] = gradient(n); });
  for (int n = 1; n <= 4; ++n) EXPECT_EQ(together[static_cast<std::size_t>(n)], gradient(n));
}

}  // namespace
}  // namespace tenon::testing
