// The profiler, and the report as a browser shows it.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/folder.hpp"
#include "support/noise.hpp"
#include "support/plans.hpp"
#include "support/shell.hpp"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;
using Json = nlohmann::json;

TEST(Profile, CountsEachKernelsWorkAndLeavesTheState) {
  const Var w = shared(noise({30, 30}, 1)), x = fed(noise({20, 30}, 2));
  const auto step = [&](const Vars& h, const Vars&) { return Step{{tanh(matmul(h[0], w))}}; };
  const Planned planned(scan(step, {x}, {}, {.length = 7}).carry, {.updates = {{w, w * 2}}});
  const Profile times = profile(planned.function, planned.arguments, 2);
  expect_close(w.value(), noise({30, 30}, 1), 0);

  ASSERT_EQ(times.kernels.size(), 3U);
  const KernelTime& layer = times.kernels[1];
  EXPECT_EQ(times.kernels[0].kernel + " " + layer.kernel + " " + layer.types, "loop fused(matmul, tanh) f32[20, 30]");
  EXPECT_THAT(layer.source, HasSubstr("report_test.cpp:"));
  EXPECT_EQ(layer.launches, 7);
  EXPECT_EQ(layer.flops, 7 * (2 * 20 * 30 * 30 + 20 * 30));
  EXPECT_EQ(layer.bytes, 7 * 4 * (2 * 20 * 30 + 30 * 30));
  EXPECT_NEAR(times.seconds, times.kernels[0].seconds + layer.seconds + times.kernels[2].seconds, 1e-12);
  EXPECT_THAT(::testing::PrintToString(times),
              ::testing::ContainsRegex(R"(GFLOP/s +GB/s.* 7 +[0-9.]+ +[0-9.]+  fused\(matmul, tanh\))"));

  const Json events = Json::parse(times.chrome_trace())["traceEvents"];
  ASSERT_EQ(events.size(), 9U);
  const auto end_of = [](const Json& event) { return event["ts"].get<double>() + event["dur"].get<double>(); };
  EXPECT_LE(end_of(events[7]), end_of(events[0]) + 0.01);
}

constexpr const char* hostile = R"(</script><img src=x onerror="document.title='taken'"> <!-- \ é)";

TEST(Profile, KeepsNamesAsTextInJson) {
  const Primitive own(
      hostile, {[](const Vars& x) { return TensorType{x[0].dtype(), x[0].shape()}; },
                [](const Tensors&, const Tensor&) {}, [](const Vars&, const Var&, const Vars& dx) { return dx[0]; }});
  const Planned planned({own({floats({1})})});
  EXPECT_EQ(Json::parse(profile(planned.function, planned.arguments).chrome_trace())["traceEvents"][0]["name"],
            hostile);
}

TEST(Profile, ReplacesBytesThatAreNotUtf8) {
  Profile times;
  times.kernels.push_back({"caf\xE9", "", ""});
  times.launches.push_back({0, 0, 0});
  EXPECT_EQ(Json::parse(times.chrome_trace())["traceEvents"][0]["name"], "caf\uFFFD");
}

class Report : public InFolder {
 protected:
  void SetUp() override {
    InFolder::SetUp();
    if (!has_program("chromium")) GTEST_SKIP() << "Chromium is not installed";
  }

  // What the steps push to `seen`, as a user's clicks and keys would show it.
  Json seen_in(const Planned& planned, const std::string& steps) {
    save_report(at("report.html"), planned.function, planned.arguments);
    const std::string driver = R"(<script>(async () => {
      const seen = [], all = (selector) => [...document.querySelectorAll(selector)];
      const text = (selector) => all(selector).map((element) => element.textContent).join("|");
      const click = async (selector, label) => all(selector).find((element) => element.textContent.startsWith(label)).dispatchEvent(new Event("click"));
      const press = async (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
      const find = async (words) => Object.assign(all("input")[0], { value: words }).dispatchEvent(new Event("input"));
      try { )" + steps + R"( } catch (error) { seen.push(String(error)); }
      document.body.textContent = "seen:" + [...new TextEncoder().encode(JSON.stringify(seen))].join(" ") + ";";
    })();</script>)";
    const std::string page = written("driven.html", contents_of(at("report.html")) + driver).string();
    const std::string dom =
        shell(
            "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update "
            "--host-resolver-rules='MAP * ~NOTFOUND' --window-size=1400,900 --user-data-dir=" +
            at("profile").string() + " --dump-dom file://" + page + " 2>/dev/null")
            .output;
    std::istringstream bytes(dom.substr(std::min(dom.find("seen:"), dom.size() - 5) + 5));
    std::string json;
    for (int byte = 0; bytes >> byte;) json += static_cast<char>(byte);
    return Json::parse(json);
  }
};

TEST_F(Report, StepsThroughPassesAndFiringsAndKeepsNamesAsText) {
  const Var x = fed(noise({8, 8}, 1)).named("x"), odd = cumsum(x, 0).named(hostile);
  const Json seen = seen_in(Planned({sum(log(1 + exp(matmul(x, odd))))}), R"(
      await click("aside button", "stabilise"); seen.push(text(".pair > *"));
      await press("ArrowDown"); seen.push(text(".pair .added"), text(".row .added"));
      await press("ArrowRight"); seen.push(text("aside .chosen"));
      await click("nav button", "Graph"); await find("onerror"); seen.push(text("svg .found"));
      await find(""); await click("nav button", "Kernels"); seen.push(text("main .row"));
      await click("nav button", "Memory"); seen.push(text(".memory > *"), document.title, all("img").length);)");
  ASSERT_EQ(seen.size(), 9U) << seen;
  const auto text = [&](std::size_t i) { return seen[i].get<std::string>(); };
  EXPECT_THAT(text(0), ::testing::MatchesRegex(R"(log\(add\(1, exp.*\|log1p\(exp.*)"));
  EXPECT_THAT(text(1), ::testing::StartsWith("softplus("));
  EXPECT_THAT(text(2), HasSubstr("= softplus("));
  EXPECT_THAT(text(3), ::testing::StartsWith("simplify"));
  EXPECT_THAT(text(4), HasSubstr("</script><img src=x"));
  EXPECT_THAT(text(5), HasSubstr("fused(matmul, softplus)"));
  EXPECT_THAT(text(6), HasSubstr("f32[8, 8] of cumsum"));
  EXPECT_EQ(text(7), "Tenon report");
  EXPECT_EQ(seen[8], 0);
}

TEST_F(Report, DrawsOnlyWhatIsInSightAtFiveThousandNodes) {
  const Var x = fed(noise({4}, 1));
  Var y = x;
  for (int i = 0; i < 1000; ++i) y = cumsum(tanh(y * 1 + x), 0).named(i == 500 ? "needle" : "");
  const Json seen = seen_in(Planned({y}), R"(
      seen.push(text("aside .chosen"));
      await click("aside button", "simplify"); seen.push(all("*").length);
      await click("nav button", "Graph"); await find("needle = "); seen.push(all("*").length, text("svg .focus"));)");
  ASSERT_EQ(seen.size(), 4U) << seen;
  EXPECT_THAT(seen[0].get<std::string>(), ::testing::ContainsRegex("5,00. nodes"));
  EXPECT_LT(seen[1], 1000);
  EXPECT_LT(seen[2], 2000);
  EXPECT_THAT(seen[3].get<std::string>(), ::testing::StartsWith("needle = cumsum"));
}

TEST_F(Report, IsWrittenWhenTheCallFails) {
  const Json seen = seen_in(Planned({floats({1})[integers({5})]}),
                            R"(await click("nav button", "Kernels"); seen.push(text("main p"));)");
  EXPECT_THAT(seen.at(0).get<std::string>(), HasSubstr("index 5"));
}

}  // namespace
}  // namespace tenon::testing
