#include "benchmarks/search/verdict_rules.hpp"

#include <algorithm>
#include <set>

#include "diagnosis/diagnosis.hpp"

namespace ncclprobe::benchmark {
namespace {

class Auditor {
 public:
  explicit Auditor(const MixedScenario& scenario)
      : scenario_(scenario),
        cluster_(scenario.cluster()),
        evidence_(cluster_.probe(scenario.most_rounds)),
        verdict_(diagnosis::diagnose(evidence_)) {}

  [[nodiscard]] Audit run() const {
    Audit result{.pass = pass(), .fault_lost = faultLost(), .rounds = cluster_.rounds()};
    const auto claim = [&](bool right, const std::string& what) {
      ++result.proven_claims;
      if (!right) result.wrong_claims.push_back(what);
    };
    for (const Finding& finding : verdict_.findings) {
      const bool blames = finding.id.ends_with("-at-fault") || finding.id == "slower-than-peers";
      if (blames && finding.confidence == Confidence::Proven) claim(isTrue(finding), finding.title);
    }
    if (const auto& cure = verdict_.workaround; cure && cure->confidence == Confidence::Proven)
      claim(!cluster_.exposed({.change = cure->change, .ranks = everyone().ranks}), describe(cure->change));
    result.false_alarm = scenario_.faults.empty() && scenario_.kill_chance == 0 && !evidence_.early_end &&
                         verdict_.status != Status::Healthy;
    return result;
  }

 private:
  [[nodiscard]] const TrialSpec& everyone() const { return evidence_.trials.front().spec; }
  [[nodiscard]] bool says(std::string_view id) const {
    return std::ranges::count(verdict_.findings, id, &Finding::id) > 0;
  }

  /// The hosts that the fault needs.
  [[nodiscard]] std::set<std::string> hostsOf(const ModelFault& fault) const {
    std::vector<int> hosts = fault.hosts;
    if (fault.rank) hosts.push_back(*fault.rank / scenario_.ranks_per_host);
    if (fault.link)
      hosts = {fault.link->front() / scenario_.ranks_per_host, fault.link->back() / scenario_.ranks_per_host};
    std::set<std::string> names;
    for (int host : hosts) names.insert(ModelCluster::hostName(host));
    return names;
  }

  /// A link or a GPU must be exactly the faulty one. A host, or two, must be just those that hold the fault.
  [[nodiscard]] bool isTrue(const Finding& finding) const {
    return std::ranges::any_of(scenario_.faults, [&](const ModelFault& fault) {
      if ((fault.effect == Outcome::Slow) != (finding.id == "slower-than-peers")) return false;
      if (!finding.links.empty()) return fault.link && std::ranges::count(finding.links, *fault.link) > 0;
      const bool wholeHost = finding.ranks.empty() || finding.scope == Scope::Host;
      return wholeHost ? hostsOf(fault) == std::set(finding.hosts.begin(), finding.hosts.end())
                       : fault.rank && finding.ranks == std::vector{*fault.rank};
    });
  }

  [[nodiscard]] Pass passOf(const ModelFault& fault) const {
    const bool tested = std::ranges::any_of(evidence_.trials,
                                            [&](const Trial& trial) { return cluster_.exposedTo(fault, trial.spec); });
    if (!tested) return says("links-untested") ? Pass::Disclosed : Pass::Silent;
    if (fault.effect == Outcome::Slow) return says("speed-not-judged") ? Pass::Disclosed : Pass::Silent;
    return cluster_.strikes() == 0 && fault.chance < 1 ? Pass::NeverStruck : Pass::Silent;
  }

  [[nodiscard]] Pass pass() const {
    Pass worst = Pass::NotHealthy;
    if (verdict_.status != Status::Healthy) return worst;
    for (const ModelFault& fault : scenario_.faults) worst = std::max(worst, passOf(fault));
    return worst;
  }

  /// Follows the advice, leaving out the first or else the last end of each link.
  [[nodiscard]] bool faultLost() const {
    const auto unexplained = [](const Finding& finding) {
      return finding.severity == Severity::Error && !finding.id.ends_with("-at-fault");
    };
    if (verdict_.status != Status::Failed || says("rest-untested") || verdict_.workaround ||
        std::ranges::any_of(verdict_.findings, unexplained))
      return false;
    return std::ranges::any_of(std::array{true, false}, [&](bool first) {
      TrialSpec rest = everyone();
      for (const Finding& finding : verdict_.findings) {
        if (!finding.id.ends_with("-at-fault")) continue;
        std::vector<int> ranks = finding.links.empty() ? finding.ranks : std::vector<int>();
        if (!finding.links.empty()) ranks = {finding.links[0][0], finding.links[0][1]};
        std::erase_if(rest.ranks, [&](int rank) {
          return ranks.empty() ? evidence_.ranks[rank].host == (first ? finding.hosts.front() : finding.hosts.back())
                               : rank == (first ? ranks.front() : ranks.back());
        });
      }
      return !rest.ranks.empty() && std::ranges::any_of(scenario_.faults, [&](const ModelFault& fault) {
        return fault.effect != Outcome::Slow && fault.chance == 1 && cluster_.exposedTo(fault, everyone()) &&
               cluster_.exposedTo(fault, rest);
      });
    });
  }

  const MixedScenario& scenario_;
  ModelCluster cluster_;
  Evidence evidence_;
  Verdict verdict_;
};

}  // namespace

Audit audit(const MixedScenario& scenario) { return Auditor(scenario).run(); }

}  // namespace ncclprobe::benchmark
