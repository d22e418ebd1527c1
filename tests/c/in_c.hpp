// Holds generated C against the reference evaluator.
#pragma once

#include "support/c_library.hpp"
#include "support/check.hpp"

namespace tenon::testing {

// Undefined behaviour stops the program. Trapping needs no run-time library.
inline constexpr const char* checking_compiler =
    "cc -O1 -fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error";

// Collects outputs on fed inputs, to be compiled together.
class InC {
 public:
  void add(const Vars& outputs, double tolerance, const CompileOptions& options = {},
           Location where = Location::current()) {
    const Feed feed = feed_for(outputs);
    cases_.push_back({feed.arguments, reference_values_of(outputs), tolerance, where});
    library_.add(compile(feed.inputs, outputs, options));
  }

  // GCC's code is run. Clang has only its warnings to add.
  void expect_reference_values() {
    const Outcome second =
        shell(std::string("clang-22 -fsyntax-only") + strict_c + library_.source().string() + " 2>&1");
    if (has_program("clang-22")) {
      EXPECT_EQ(second.status, 0) << second.output;
    }
    library_.build(checking_compiler);
    for (std::size_t number = 0; number < cases_.size(); ++number) {
      const auto& [arguments, expected, tolerance, where] = cases_[number];
      CLibrary::Call call = library_.prepare(number, arguments);
      EXPECT_EQ(call.run(), 0) << "function " << number;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        SCOPED_TRACE("output " + std::to_string(i) + " of function " + std::to_string(number));
        expect_close(call.results[i], expected[i], tolerance, where);
      }
    }
  }

 private:
  struct Case {
    Tensors arguments, expected;
    double tolerance;
    Location where;
  };
  CLibrary library_;
  std::vector<Case> cases_;
};

}  // namespace tenon::testing
