// TILEWRIGHT_ISA is read once per process. So this is a program of its own, in which only forked children ask for the
// default instruction set.
#include "tilewright/machine.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "support/refusal.h"
#include "tilewright/matmul.h"

namespace tilewright::test {
namespace {

void force(const char* isa) {
#ifdef _WIN32
  _putenv_s("TILEWRIGHT_ISA", isa);
#else
  setenv("TILEWRIGHT_ISA", isa, 1);
#endif
}

using testing::ExitedWithCode;

MatmulConfig product(Isa isa) {
  const TensorDesc desc(DType::f32, {2, 2});
  return {.a = desc, .b = desc, .output = desc, .isa = isa};
}

/// Exits with 0 after printing the default and a plan's choice, or with 1 after printing the error.
[[noreturn]] void report_choice(const std::string& setting) {
  force(setting.c_str());
  try {
    const Isa first = default_isa();
    force("too late");
    std::cerr << name_of(first) << "," << name_of(Matmul(product(Isa::automatic)).isa()) << ";";
  } catch (const Error& error) {
    std::cerr << error.what();
    std::_Exit(1);
  }
  std::_Exit(0);
}

/// No machine has both.
Isa absent_isa() { return std::ranges::count(available_isas(), Isa::neon) > 0 ? Isa::avx2 : Isa::neon; }

TEST(Machine, EnvironmentForcesEachAvailableIsa) {
  for (const Isa isa : available_isas()) {
    const std::string name(name_of(isa));
    EXPECT_EXIT(report_choice(name), ExitedWithCode(0), std::string(name).append(",").append(name).append(";"));
  }
}

TEST(Machine, EnvironmentWithAnUnknownOrAbsentIsaIsAnError) {
  EXPECT_EXIT(report_choice("sse9"), ExitedWithCode(1), "TILEWRIGHT_ISA.*sse9.*portable");
  const std::string absent(name_of(absent_isa()));
  EXPECT_EXIT(report_choice(absent), ExitedWithCode(1), "TILEWRIGHT_ISA.*" + absent);
}

TEST(Machine, PlanForAnAbsentIsaIsAnError) {
  EXPECT_TRUE(refuses_plan<Matmul>(product(absent_isa()), {"matmul: ", name_of(absent_isa())}));
}

TEST(Machine, IsasAreListedPlainestFirst) {
  const std::vector<Isa> isas = available_isas();
  EXPECT_EQ(isas.at(0), Isa::portable);
  EXPECT_TRUE(std::ranges::is_sorted(isas));
}

TEST(Machine, PeakIsMeasuredForFloatsAndInt8Only) {
  for (const DType dtype : {DType::f32, DType::i8}) {
    const double peak = measure_peak(dtype, Threads(1), available_isas().back());
    EXPECT_TRUE(peak > 0 && std::isfinite(peak)) << peak;
  }
  EXPECT_TRUE(refuses([] { measure_peak(DType::i32, Threads(1), Isa::portable); }, {"int32"}, Error::Kind::type));
}

}  // namespace
}  // namespace tilewright::test
