#include "support/differential.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "support/compare.h"

namespace tilewright::test {
namespace {

std::string crash_text;
#ifdef _WIN32
constexpr std::array crash_signals{SIGSEGV, SIGFPE, SIGILL, SIGABRT};
std::array<void (*)(int), NSIG> outer_actions;

void catch_signal(int signal, void (*handler)(int)) { outer_actions[signal] = std::signal(signal, handler); }
void restore_signal(int signal) { std::signal(signal, outer_actions[signal]); }
#else
constexpr std::array crash_signals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
std::array<struct sigaction, NSIG> outer_actions;

void catch_signal(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  sigaction(signal, &action, &outer_actions[signal]);
}
void restore_signal(int signal) { sigaction(signal, &outer_actions[signal], nullptr); }
#endif

/// On return the fault happens again, and meets the outer handler: the default one or a sanitizer's.
void print_crash(int signal) {
  std::fputs(crash_text.c_str(), stderr);
  restore_signal(signal);
}

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

const testing::TestInfo& current_test() { return *testing::UnitTest::GetInstance()->current_test_info(); }

std::uint64_t hash_of_test_name() {
  std::uint64_t hash = 0;
  for (const char letter : std::string(current_test().test_suite_name()) + current_test().name()) {
    hash = hash * 131 + letter;
  }
  return hash;
}

std::string reproducer(int seed) {
  return "TILEWRIGHT_TEST_SEED=" + std::to_string(seed) + " " + testing::internal::GetArgvs()[0] +
         " --gtest_filter=" + current_test().test_suite_name() + "." + current_test().name();
}

enum class Size { least, between, most, beyond, own };

struct Variant {
  Size size;
  Threads threads;
  bool packed;
};

Threads draw_threads(Random& random) {
  return random.one_in(3) ? Threads(random.pick({1, 2, 3})) : backwards(random.pick({2, 3, 5, 16}));
}

std::string describe(const Call& call) {
  return std::to_string(call.threads.count()) + (call.threads.parallel_for() ? " caller's" : " default") +
         " threads, workspace " + (call.workspace ? std::to_string(call.workspace->size()) : "its own") +
         (call.packed ? ", packed" : "");
}

std::size_t workspace_bytes(Size size, WorkspaceSize range, Random& random) {
  if (size == Size::least) return range.least;
  // Sizes near the least force the most blocking.
  if (size == Size::between) return range.least + (random.next() % (range.most - range.least + 1) >> random.next() % 6);
  return size == Size::beyond ? range.most + 4097 : range.most;
}

/// Runs once. The first run is judged and sets `bits`; later runs must repeat them.
void run_variant(Problem& problem, const Planned& planned, const Variant& variant, Random& random,
                 std::vector<Bits>& bits) {
  const WorkspaceSize range = planned.plan.workspace(variant.threads);
  ASSERT_LE(range.least, range.most);
  ASSERT_EQ(range.least, planned.plan.workspace(Threads(1)).least);
  const std::size_t bytes = workspace_bytes(variant.size, range, random);
  const GuardedBuffer workspace = dirty_workspace(bytes, random.guard());

  Call call = problem.call();
  call.threads = variant.threads;
  if (variant.size != Size::own) call.workspace = workspace.bytes();
  if (variant.packed && planned.pack) call.packed = planned.pack(variant.threads);
  const Trace trace(describe(call));
  problem.poison_outputs();
  planned.run(call);

  const auto before = static_cast<std::size_t>(workspace.bytes().data() - workspace.pages().data());
  ASSERT_TRUE(all_bytes_are(0xFF, workspace.pages().first(before)) &&
              all_bytes_are(0xFF, workspace.pages().subspan(before + std::min(bytes, range.most))))
      << "a byte outside the workspace, or beyond its `most`, was written";
  if (bits.empty()) {
    ASSERT_TRUE(problem.outputs_are_right());
    bits = problem.output_bits();
    return;
  }
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const Problem::Output& output = problem.outputs()[i];
    ASSERT_TRUE(output.tensor.gaps_intact());
    if (output.tensor.bits() == bits[i]) continue;
    ASSERT_TRUE(output.judge(output.tensor));
    ASSERT_TRUE(same_bits(output.tensor, bits[i])) << "Those expected are the first run's.";
  }
}

}  // namespace

Trace::Trace(const std::string& text) : scoped_(__FILE__, __LINE__, text), outer_length_(crash_text.size()) {
  if (crash_text.empty()) {
    for (const int signal : crash_signals) catch_signal(signal, print_crash);
  }
  crash_text += text + "\n";
}

Trace::~Trace() {
  crash_text.resize(outer_length_);
  if (!crash_text.empty()) return;
  for (const int signal : crash_signals) restore_signal(signal);
}

void for_each_seed(int cases, const std::function<void(Random&)>& body) {
  const int only = setting("TILEWRIGHT_TEST_SEED", -1);
  const int first = std::max(only, 0), count = setting("TILEWRIGHT_TEST_CASES", only < 0 ? cases : 1);
  for (int seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    const Trace trace(reproducer(seed));
    Random random(hash_of_test_name() + (static_cast<std::uint64_t>(seed) << 32));
    EXPECT_NO_THROW(body(random));
  }
}

void for_each_isa(const std::function<void(Isa)>& body) {
  for (const Isa isa : available_isas()) {
    const Trace trace("on " + std::string(name_of(isa)));
    EXPECT_NO_THROW(body(isa));
  }
}

Threads backwards(int count) {
  return Threads(count, [](int tasks, const std::function<void(int)>& task) {
    while (tasks-- > 0) task(tasks);
  });
}

void check_problem(Problem problem, Random& random) {
  const Trace trace(problem.text());
  const std::uint64_t seed = random.next();  // so that the variants do not depend on the machine's instruction sets
  for_each_isa([&](Isa isa) {
    const Planned planned = problem.plan(isa);
    ASSERT_EQ(planned.plan.isa(), isa);
    Random draws(seed);
    const bool packed = draws.one_in(2);
    const std::vector<Variant> variants{
        {Size::most, Threads(1), false},
        {Size::least, draw_threads(draws), packed},
        {Size::between, draw_threads(draws), !packed},
        {draws.pick({Size::most, Size::beyond, Size::own}), draw_threads(draws), draws.one_in(2)}};
    std::vector<Bits> bits;
    for (const Variant& variant : variants)
      ASSERT_NO_FATAL_FAILURE(run_variant(problem, planned, variant, draws, bits));
  });
}

std::string check_problem_briefly(Problem problem, Random& random) {
  const std::vector<Isa> isas = available_isas();
  const Isa isa = isas[random.next() % isas.size()];
  const Trace trace(problem.text() + " on " + std::string(name_of(isa)));
  const Planned planned = problem.plan(isa);
  const std::array variants{
      Variant{random.pick({Size::least, Size::most, Size::own}), Threads(1), random.one_in(2)},
      Variant{random.pick({Size::least, Size::between, Size::between, Size::most, Size::beyond, Size::own}),
              draw_threads(random), random.one_in(2)}};
  std::vector<Bits> bits;
  for (const Variant& variant : variants) {
    if (!testing::Test::HasFailure()) run_variant(problem, planned, variant, random, bits);
  }
  return problem.operator_name() + " " + std::string(planned.plan.algorithm());
}

void check_problems(int cases, const std::function<Problem(Random&)>& draw) {
  for_each_seed(cases, [&](Random& random) { check_problem(draw(random), random); });
}

}  // namespace tilewright::test
