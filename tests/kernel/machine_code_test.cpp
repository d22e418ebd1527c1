// Machine code and the interpreters, on every instruction set, against each other and the reference.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "backends/cpu/executable.hpp"
#include "backends/cpu/jit/machine_code.hpp"
#include "core/array.hpp"
#include "cpu/harness.hpp"
#include "ops/primitives/elementwise.hpp"
#include "runtime/kernel/builder.hpp"
#include "support/plans.hpp"

namespace tenon::testing {
namespace {

using cpu::Execution;

constexpr std::array every_dtype{boolean, u8, i32, i64, f32, f64};

// Each pair of some awkward numbers: the first of each pair, or the second.
Tensor awkward(DType dtype, bool is_second) {
  const Numbers numbers{0,   -0.0, 1,      -1,     2,       0.5,  -2.5, 3.5,   7,   63,   255, 300,
                        -90, 1e-9, 1.25e6, 0x1p31, -0x1p31, 3e12, 1e19, -1e30, inf, -inf, nan};
  Numbers all;
  for (const double a : numbers)
    for (const double b : numbers) all.push_back(is_second ? b : a);
  return Tensor::from(all, {std::ssize(all)}).astype(dtype);
}

using Compute = std::function<ir::Value(ir::Builder&, ir::Value, ir::Value)>;

// y[i] = compute(a[i], b[i]), as vectors along a grid or else one at a time in a loop.
Tensor run_pairs(const Compute& compute, const Tensors& x, bool as_loop, Execution execution) {
  const std::int64_t count = x[0].shape()[0];
  ir::Builder b;
  DType dtype = f32;
  const auto body = [&](ir::Value i) {
    const auto at_i = [&](DType of) { return b.moved({b.add_array(of)}, i, b.integer(1)); };
    const ir::Value first = b.load(at_i(x[0].dtype())), y = compute(b, first, b.load(at_i(x[1].dtype())));
    b.store(at_i(dtype = b.dtype_of(y)), y);
    return ir::Values{b.constant(boolean, 1)};
  };
  as_loop ? b.loop({b.integer(count)}, [&](const ir::Values& step) { return body(step[0]); })
          : body(b.add_axis(b.integer(count)));
  const cpu::Executable code(std::move(b).finish(), execution);
  EXPECT_EQ(code.is_machine_code(), execution == Execution::machine_code && cpu::can_run_machine_code());
  const Tensor y = Tensor::zeros({count}, dtype);
  const cpu::Range all{0, count};
  const auto run = [&](const Launch& launch) { code.run(launch.operands, &all, launch.scratch); };
  launch({run, code.scratch_bytes()}, {array_of(x[0]).data, array_of(x[1]).data, array_of(y).data});
  return y;
}

// But for those of a NaN. `found` may repeat what is expected.
void expect_same_bits(const Tensor& found, const Tensor& expected) {
  const Numbers found_values = found.to_vector<double>(), values = expected.to_vector<double>();
  const auto bytes = static_cast<std::size_t>(size_of(expected.dtype()));
  for (std::size_t i = 0, j = 0; i < found_values.size(); j = ++i % values.size())
    ASSERT_TRUE((std::isnan(values[j]) && std::isnan(found_values[i])) ||
                std::memcmp(array_of(found).data + i * bytes, array_of(expected).data + j * bytes, bytes) == 0)
        << found_values[i] << " for " << values[j] << " at " << i;
}

// Often enough to make a long row.
Tensor repeated(const Tensor& x) {
  constexpr std::int64_t times = 5;
  const std::int64_t count = x.shape()[0], bytes = count * size_of(x.dtype());
  const Tensor all = Tensor::zeros({times * count}, x.dtype());
  for (std::int64_t i = 0; i < times; ++i) std::copy_n(array_of(x).data, bytes, array_of(all).data + i * bytes);
  return all;
}

// All five ways give the same bits.
void expect_every_way(const Compute& compute, const Tensors& x, const Op& op, std::size_t arity) {
  const Tensor tiled = run_pairs(compute, x, false, Execution::interpreted);
  const Tensor expected = Tensor::zeros(tiled.shape(), tiled.dtype());
  op.reference(part_of(x, 0, arity), {expected});
  expect_close(tiled, expected, tiled.dtype() == f32 ? 2e-6 : tiled.dtype() == f64 ? 1e-14 : 0);
  for (const auto& [as_loop, execution] :
       {std::pair{false, Execution::machine_code}, {true, Execution::machine_code}, {true, Execution::interpreted}}) {
    SCOPED_TRACE(as_loop ? "in a loop" : "on a grid");
    expect_same_bits(run_pairs(compute, x, as_loop, execution), tiled);
  }
  SCOPED_TRACE("on a long row");
  expect_same_bits(run_pairs(compute, {repeated(x[0]), repeated(x[1])}, false, Execution::machine_code), tiled);
}

TENON_TEST_ON_EVERY_TARGET(Routines);

TEST_P(Routines, ComputeEachScalarFunctionInEachDtype) {
  for (std::size_t row = 0; row < scalar_functions.size(); ++row)
    for (const DType dtype : every_dtype) {
      const auto fn = static_cast<Fn>(row);
      const FnInfo& info = info_of(fn);
      if (!accepts(info.domain, dtype)) continue;
      SCOPED_TRACE(std::string(info.name) + " of " + std::string(name_of(dtype)));
      const Tensor first = fn == Fn::polygamma ? awkward(boolean, false).astype(dtype) : awkward(dtype, false);
      const auto compute = [&](ir::Builder& b, ir::Value x, ir::Value y) {
        return b.apply(fn, part_of(ir::Values{x, y}, 0, info.arity));
      };
      expect_every_way(compute, {first, awkward(dtype, true)}, *make_op(Apply{fn}), info.arity);
    }
}

TEST_P(Routines, ComputePolygammaOfAConstantOrder) {
  for (const DType dtype : {f32, f64})
    for (const double order : {0, 1, 2, 8, 9}) {
      SCOPED_TRACE(order);
      const Tensor x = awkward(dtype, true), number = Tensor::from<double>({order}, {}).astype(dtype);
      const Tensor orders =
          Tensor::from(Numbers(static_cast<std::size_t>(x.shape()[0]), order), x.shape()).astype(dtype);
      const auto compute = [&](ir::Builder& b, ir::Value, ir::Value y) {
        return b.apply(Fn::polygamma, {b.constant(number), y});
      };
      const auto loaded = [&](ir::Builder& b, ir::Value n, ir::Value y) { return b.apply(Fn::polygamma, {n, y}); };
      expect_same_bits(run_pairs(compute, {orders, x}, false, Execution::machine_code),
                       run_pairs(loaded, {orders, x}, false, Execution::interpreted));
    }
}

TEST_P(Routines, CastBetweenEveryTwoDtypes) {
  for (const DType from : every_dtype)
    for (const DType to : every_dtype) {
      SCOPED_TRACE(std::string(name_of(from)) + " to " + std::string(name_of(to)));
      expect_every_way([&](ir::Builder& b, ir::Value x, ir::Value) { return b.cast(x, to); },
                       {awkward(from, false), awkward(from, true)}, *make_op(Cast{to}), 1);
    }
}

TEST_P(Routines, SelectByATestOfAnotherDtype) {
  for (const DType tested : every_dtype)
    for (const DType chosen : every_dtype) {
      const Var a = fed(awkward(tested, false)), b = fed(awkward(tested, true)), x = fed(awkward(chosen, true));
      const Var y = where((a < b) | (x == fed(awkward(chosen, false))), x, zeros_like(x));
      expect_close(value_of(y), reference_values_of({y})[0], 0);
    }
}

// A routine over two rows of `count` points, with random work on arrays of every dtype. Those are read whole, by rows,
// by columns and at a stride. Every value is stored, so far more are live than there are registers.
class RandomRoutine {
 public:
  RandomRoutine(unsigned seed, std::int64_t count) : random_(seed), count_(count) {
    row_ = b_.add_axis(b_.add_parameter(2));
    column_ = b_.add_axis(b_.add_parameter(count));
    for (const DType dtype : {f32, f32, i64, any_of(every_dtype), any_of(every_dtype)}) add_load(dtype);
    for (int i = 0; i < 10; ++i) add_work();
    for (const ir::Value value : values_) {
      const Tensor& results = arrays_.emplace_back(Tensor::zeros({2 * count_}, b_.dtype_of(value)));
      b_.store(at(results, count_, b_.integer(1)), value);
    }
    instance = std::move(b_).finish();
  }

  // Every array, afterwards.
  Tensors run(Execution execution) const {
    const cpu::Executable code(instance, execution);
    EXPECT_EQ(code.is_machine_code(), execution == Execution::machine_code && cpu::can_run_machine_code());
    Tensors arrays;
    std::vector<void*> pointers;
    for (const Tensor& array : arrays_) {
      copy_elements(arrays.emplace_back(Tensor::zeros(array.shape(), array.dtype())), array);
      pointers.push_back(array_of(arrays.back()).data);
    }
    const std::array<cpu::Range, 2> all{{{0, 2}, {0, count_}}};
    const auto run = [&](const Launch& launch) { code.run(launch.operands, all.data(), launch.scratch); };
    launch({run, code.scratch_bytes()}, pointers);
    return arrays;
  }

  ir::Instance instance;

 private:
  template <class Choices>
  typename Choices::value_type any_of(const Choices& choices) {
    return choices[random_() % choices.size()];
  }
  ir::Value any_value(DType dtype) { return b_.cast(any_of(values_), dtype); }

  ir::Address at(const Tensor& array, std::int64_t row_stride, ir::Value stride) {
    return b_.moved(b_.moved({b_.add_array(array.dtype())}, row_, b_.integer(row_stride)), column_, stride);
  }

  void add_load(DType dtype) {
    const Numbers choices = awkward(f64, true).to_vector<double>();
    Numbers numbers(static_cast<std::size_t>(4 * count_));
    for (double& number : numbers)
      number = random_() % 16 == 0 ? any_of(choices) : static_cast<double>(random_() % 999) / 37;
    const Tensor& array = arrays_.emplace_back(Tensor::from(numbers, {4 * count_}).astype(dtype));
    const ir::Value stride =
        any_of(std::array{b_.integer(1), b_.integer(1), b_.integer(0), b_.integer(3), b_.add_parameter(2)});
    values_.push_back(b_.load(at(array, any_of(std::array<std::int64_t, 2>{0, count_}), stride)));
  }

  void add_work() {
    const DType dtype = any_of(std::array{f32, f32, f32, f32, i32, u8, boolean, i64, f64});
    const ir::Value a = any_value(dtype), b = any_value(dtype);
    const auto row = random_() % (scalar_functions.size() + 16);
    if (row >= scalar_functions.size() + 8) {
      const ir::Value key = any_value(i64), hash = b_.apply(Fn::threefry, {key, any_value(i64)});
      values_.push_back(
          b_.cast(b_.apply(Fn::top_bits, {hash, b_.integer(any_of(std::array{1, 24, 31, 32, 53}))}), dtype));
    } else if (row >= scalar_functions.size() || !accepts(scalar_functions[row].domain, dtype)) {
      const ir::Value first = any_of(values_), test = b_.apply(Fn::less, {first, any_value(b_.dtype_of(first))});
      values_.push_back(b_.select(test, a, row % 2 == 0 ? b : b_.constant(dtype, 0)));
    } else {
      values_.push_back(b_.apply(static_cast<Fn>(row), part_of(ir::Values{a, b}, 0, scalar_functions[row].arity)));
    }
  }

  std::mt19937 random_;
  std::int64_t count_;
  ir::Builder b_;
  ir::Value row_ = 0, column_ = 0;
  ir::Values values_;
  Tensors arrays_;
};

TEST_P(Routines, GiveTheInterpretersBitsOnLongRowsOfMixedDtypes) {
  if (!cpu::can_run_machine_code()) return;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const RandomRoutine routine(seed, 1100 + seed);
    SCOPED_TRACE(ir::to_text(routine.instance));
    const Tensors expected = routine.run(Execution::interpreted), found = routine.run(Execution::machine_code);
    for (std::size_t i = 0; i < found.size(); ++i)
      ASSERT_NO_FATAL_FAILURE(expect_same_bits(found[i], expected[i])) << i;
  }
}

// Code that fails to assemble would give way to the interpreter, and only be slow.
TEST(MachineCode, AssemblesForAvx512OnAnyProcessor) {
  if (!cpu::can_run_machine_code()) return;
  for (unsigned seed = 0; seed < 100; ++seed) {
    const ir::Routine routine = RandomRoutine(seed, 1).instance.routine;
    EXPECT_TRUE(cpu::jit::machine_code_for(routine, cpu::jit::InstructionSet::avx512, 64)) << ir::to_text(routine);
  }
}

TEST_P(Routines, CastLongIntegersWithOneRounding) {
  std::vector<std::int64_t> longs;
  for (const int top : {24, 31, 32, 52, 53, 54, 62})
    for (const std::int64_t beside : {-1, 0, 1})
      for (const std::int64_t sign : {-1, 1})  // Half way between two f32, and beside that.
        longs.push_back(sign * ((std::int64_t{1} << top) + (std::int64_t{1} << (top - 24)) + beside));
  const Tensor x = Tensor::from(longs, {std::ssize(longs)});
  for (const DType dtype : {f32, f64}) {
    const auto there = [&](ir::Builder& b, ir::Value a, ir::Value) { return b.cast(a, dtype); };
    expect_same_bits(run_pairs(there, {x, x}, false, Execution::machine_code), x.astype(dtype));
    const auto back = [&](ir::Builder& b, ir::Value a, ir::Value) { return b.cast(a, i64); };
    expect_same_bits(run_pairs(back, {x.astype(dtype), x}, false, Execution::machine_code),
                     x.astype(dtype).astype(i64));
  }
}

// Memory whose last byte is followed by a page that cannot be touched.
class Fenced {
 public:
  Fenced() { mprotect(pages_ + room, room, PROT_NONE); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(pages_, 2 * room); }
  std::byte* last(std::int64_t bytes) const { return pages_ + room - bytes; }

 private:
  static constexpr std::size_t room = 1 << 16;
  std::byte* pages_ =
      static_cast<std::byte*>(mmap(nullptr, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

void expect_strided_copy(DType dtype, std::int64_t stride, std::int64_t count, bool is_parameter, Execution execution) {
  ir::Builder b;
  const ir::Value i = b.add_axis(b.add_parameter(count)),
                  step = is_parameter ? b.add_parameter(stride) : b.integer(stride);
  const std::int64_t span = (count - 1) * std::abs(stride) + 1, first = stride < 0 ? span - 1 : 0;
  const ir::Value x = b.load(b.moved({b.add_array(dtype), first}, i, step));
  b.store(b.moved({b.add_array(dtype), first}, i, step), x);
  const cpu::Executable code(std::move(b).finish(), execution);

  const Fenced from, to;
  const std::int64_t bytes = span * size_of(dtype);
  const Tensor source = wrap_bytes(from.last(bytes), {span}, dtype);
  Numbers values, expected;
  for (std::int64_t j = 0; j < span; ++j) {
    values.push_back(dtype == boolean ? 1 : static_cast<double>(j + 1));
    expected.push_back(j % std::abs(stride) == 0 ? values.back() : 0);
  }
  copy_elements(source, Tensor::from(values, {span}).astype(dtype));
  const cpu::Range all{0, count};
  const auto run = [&](const Launch& launch) { code.run(launch.operands, &all, launch.scratch); };
  launch({run, code.scratch_bytes()}, {from.last(bytes), to.last(bytes)});
  EXPECT_EQ(wrap_bytes(to.last(bytes), {span}, dtype).to_vector<double>(), expected)
      << name_of(dtype) << ", stride " << stride << ", count " << count;
}

TEST_P(Routines, TouchOnlyTheirElementsAtAnyStrideAndLength) {
  for (const DType dtype : every_dtype)
    for (const std::int64_t stride : {1, 3, -1, -2})
      for (const std::int64_t count : {1, 3, 4, 7, 8, 9, 16, 17, 35})
        for (const Execution execution : {Execution::machine_code, Execution::interpreted})
          expect_strided_copy(dtype, stride, count, count % 2 == 0 && stride == 3, execution);
}

Planned cubes(const CompileOptions& options = {}) { return Planned({pow(abs(doubles({1, -2, 3})), 3) - 1}, options); }

TEST(MachineCode, IsNeverOnAWritablePage) {
  const auto executable_bytes = [] {
    std::uintptr_t total = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      const std::string rights = line.substr(line.find(' ') + 1, 3);
      EXPECT_NE(rights, "rwx") << line;
      if (rights == "r-x")
        total += std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
    }
    return total;
  };
  const std::uintptr_t before = executable_bytes();
  {
    const Planned forbidden = cubes({.machine_code = false}), allowed = cubes();
    expect_close(forbidden.run()[0], Tensor::from<double>({0, 7, 26}, {3}), 0);
    EXPECT_EQ(executable_bytes(), before);
    expect_close(allowed.run()[0], forbidden.run()[0], 0);
    EXPECT_EQ(executable_bytes() > before, cpu::can_run_machine_code());
  }
  EXPECT_EQ(executable_bytes(), before);
}

// As a hardened system does.
void refuse_executable_pages() {
  std::array<sock_filter, 6> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                                    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{steps.size(), steps.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) _exit(2);
}

TEST(MachineCode, GivesWayToTheInterpreterWhereTheSystemForbidsIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_hardened = [] {
    refuse_executable_pages();
    _exit(!cpu::can_run_machine_code() && cubes().run()[0].to_vector<double>() == Numbers{0, 7, 26} ? 0 : 1);
  };
  EXPECT_EXIT(run_hardened(), ::testing::ExitedWithCode(0), "");
}

TEST(MachineCode, IsForbiddenByTheEnvironmentWhoseSettingIsChecked) {
  setenv("TENON_MACHINE_CODE", "off", 1);
  EXPECT_FALSE(cpu::can_run_machine_code());
  setenv("TENON_MACHINE_CODE", "0", 1);
  EXPECT_ERROR(Error, "must be on or off", cubes());
  unsetenv("TENON_MACHINE_CODE");
}

}  // namespace
}  // namespace tenon::testing
