// fleet_outliers [SEED]: how often `fleet` marks a host at 80% of its peers as slow, and how often a sound one.
#include <fmt/core.h>

#include <cmath>
#include <random>

#include "base/text.hpp"
#include "diagnosis/fleet/fleet.hpp"
#include "diagnosis/fleet/outliers.hpp"

namespace {

using namespace ncclprobe;

constexpr size_t kHostsPerCase = 400'000;
constexpr double kSlowShare = 0.8;

struct Noise {
  const char* name;
  double deviation;
  double hiccups;  ///< The share of measurements that something else slows by 10 to 40%.
};

struct Counts {
  double hosts = 0;
  double slow = 0;      ///< They were marked slow in the latest run.
  double low = 0;       ///< They were marked slow or unclear in it.
  double excluded = 0;  ///< They were slow in enough runs in a row.

  void add(const diagnosis::UsualRate& usual, const std::vector<double>& runs) {
    const auto isSlow = [&](double rate) { return usual.judge(rate) == Standing::Slow; };
    ++hosts;
    slow += isSlow(runs.back()) ? 1 : 0;
    low += usual.judge(runs.back()) == Standing::Usual ? 0 : 1;
    excluded += std::ranges::all_of(runs, isSlow) ? 1 : 0;
  }
};

/// Half of the variance is the host's own, and the same in all its runs. The first host of each fleet is slow.
void measure(std::mt19937_64& random, const Noise& noise, size_t hosts) {
  std::normal_distribution<double> normal(0, noise.deviation / std::sqrt(2));
  std::uniform_real_distribution<double> uniform;
  Counts bad;
  Counts sound;
  for (size_t fleet = 0; fleet < kHostsPerCase / hosts; ++fleet) {
    std::vector<std::vector<double>> runs(hosts, std::vector<double>(diagnosis::kRunsToProveSlow));
    std::vector<double> latest;
    for (std::vector<double>& own : runs) {
      const double level = (latest.empty() ? kSlowShare : 1) * (1 + normal(random));
      for (double& rate : own) {
        rate = level * (1 + normal(random));
        if (uniform(random) < noise.hiccups) rate *= 0.9 - 0.3 * uniform(random);
      }
      latest.push_back(own.back());
    }
    const diagnosis::UsualRate usual(latest);
    for (size_t host = 0; host < hosts; ++host) (host == 0 ? bad : sound).add(usual, runs[host]);
  }
  fmt::print("{:<16} {:>5} {:>9.1f}% {:>9.1f}% {:>9.1f}% {:>11.3f}% {:>11.3f}%\n", noise.name, hosts,
             100 * bad.slow / bad.hosts, 100 * bad.low / bad.hosts, 100 * bad.excluded / bad.hosts,
             100 * sound.slow / sound.hosts, 100 * sound.excluded / sound.hosts);
}

}  // namespace

int main(int argc, char** argv) {
  std::mt19937_64 random(parseNumber<uint64_t>(argc > 1 ? argv[1] : "").value_or(1));
  fmt::print("{:<16} {:>5} {:>10} {:>10} {:>10} {:>12} {:>12}\n", "noise", "hosts", "found", "or unclear", "excluded",
             "sound: slow", "excluded");
  for (const Noise& noise : {Noise{"1%", 0.01, 0}, {"3%", 0.03, 0}, {"5%", 0.05, 0}, {"2%, hiccups 1%", 0.02, 0.01}}) {
    for (size_t hosts : {4, 16, 256}) measure(random, noise, hosts);
  }
}
