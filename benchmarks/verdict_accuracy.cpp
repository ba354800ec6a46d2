// verdict_accuracy [SCENARIOS [FIRST_SEED]]: how often verdicts on random mixed faults claim more than is true.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "benchmarks/search/verdict_rules.hpp"

namespace ncclprobe::benchmark {
namespace {

constexpr int kMostRanks = 256;

void measureVerdicts(int scenarios, uint64_t firstSeed) {
  int proven = 0;
  size_t wrong = 0;
  int falseAlarms = 0;
  int faultsLost = 0;
  int sound = 0;
  std::map<Pass, int> passes;
  std::vector<int> rounds;
  for (int i = 0; i < scenarios; ++i) {
    const MixedScenario scenario = mixedScenario(firstSeed + i, kMostRanks);
    const Audit result = audit(scenario);
    const auto complain = [&](const std::string& what) {
      fmt::print(stderr, "{}\n    {}\n", describe(scenario), what);
    };
    for (const std::string& claim : result.wrong_claims) complain("wrongly proven: " + claim);
    if (result.pass == Pass::Silent) complain("HEALTHY without a word");
    if (result.false_alarm) complain("a false alarm");
    if (result.fault_lost) complain("a fault is lost");
    proven += result.proven_claims;
    wrong += result.wrong_claims.size();
    falseAlarms += result.false_alarm ? 1 : 0;
    faultsLost += result.fault_lost ? 1 : 0;
    sound += scenario.faults.empty() ? 1 : 0;
    ++passes[result.pass];
    rounds.push_back(result.rounds);
  }
  std::ranges::sort(rounds);
  fmt::print("{} of {} proven claims wrong ({:.3f}%)\n", wrong, proven,
             100.0 * static_cast<double>(wrong) / std::max(proven, 1));
  fmt::print("HEALTHY among {} faulty systems: {} without a word, {} with a note, {} whose rare fault never struck\n",
             scenarios - sound, passes[Pass::Silent], passes[Pass::Disclosed], passes[Pass::NeverStruck]);
  fmt::print("{} with a steady fault lost behind the culprits; {} false alarms among {} sound systems\n", faultsLost,
             falseAlarms, sound);
  fmt::print("rounds: median {}, 95th percentile {}\n", rounds[scenarios / 2], rounds[scenarios * 95 / 100]);
}

}  // namespace
}  // namespace ncclprobe::benchmark

int main(int argc, char** argv) {
  using namespace ncclprobe;
  const int scenarios = argc > 1 ? parseNumber<int>(argv[1]).value_or(0) : 10000;
  const auto firstSeed = argc > 2 ? parseNumber<uint64_t>(argv[2]) : 1;
  if (scenarios < 1 || !firstSeed) {
    std::fputs("usage: verdict_accuracy [SCENARIOS [FIRST_SEED]]\n", stderr);
    return 2;
  }
  benchmark::measureVerdicts(scenarios, *firstSeed);
}
