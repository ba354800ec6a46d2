// What a workaround shows. The row of each switch in knowledge/settings.cpp says what its passing means.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "knowledge/settings.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// `switchedOff` may be empty, and the title then gives the settings themselves.
Candidate cureOf(const Evidence& evidence, const Workaround& cure, std::string_view switchedOff) {
  const std::string symptom = describeSymptom(*evidence.firstFailure()->incident);
  return {.confidence = cure.confidence,
          .title = switchedOff.empty() ? fmt::format("{}, but not with {}", symptom, describe(cure.change))
                                       : fmt::format("{} unless {} is switched off", symptom, switchedOff),
          .evidence = describeFailureAndCure(evidence)};
}

/// Whether some trial that failed was seen to use what the switch takes away. If none was, the switch may have cured
/// the failure by a side effect.
bool seenToFailWith(const Evidence& evidence, const knowledge::Switch& row) {
  return std::ranges::any_of(evidence.trials, [&](const Trial& trial) {
    const auto used = [&](std::string_view transport) { return trial.uses(transport); };
    return isFailure(trial.outcome) &&
           (std::ranges::all_of(row.acts_on.transports, used) || warningWith(trial, row.hints) != nullptr);
  });
}

Candidates curedBySwitches(const Evidence& evidence) {
  const Workaround* cure = workaroundOf(evidence);
  if (evidence.search && evidence.search->followed_fabric) return {};  // The cause is known, not just its cure.
  Candidates found;
  for (const std::string& switchName : cure == nullptr ? std::vector<std::string>{} : cure->switches) {
    const knowledge::Switch* row = knowledge::findSwitch(switchName);
    if (row == nullptr || !row->means || std::ranges::count(found, row->means, &Candidate::id) > 0) continue;
    if (!row->switches_off.empty() && transportWorksWithoutCulprits(evidence)) continue;
    Candidate& candidate = found.emplace_back(cureOf(evidence, *cure, row->switches_off));
    candidate.id = row->means;
    if (!row->switches_off.empty() && !seenToFailWith(evidence, *row)) {
      candidate.confidence = std::max(candidate.confidence, Confidence::Likely);
      candidate.evidence.emplace_back("NCCL's log does not show that a run which failed was using it");
    }
    // Steering around a bad part says nothing against the algorithm.
    if (row->reroutes) candidate.ruled_out_by = {"gpu-at-fault", "host-at-fault", "link-at-fault"};
    if (row->name == "hca") candidate.ruled_out_by = {"nic-broken", "link-stuck"};
    if (row->means == "shm-transport-broken"_cause) candidate.ruled_out_by = {"shm-too-small"};
    if (row->means != "p2p-transport-broken"_cause) continue;
    candidate.ruled_out_by = {"p2p-broken"};
    if (evidence.outcomeOf(Stage::P2p) == Outcome::Pass)
      candidate.evidence.emplace_back("peer copies without NCCL passed");
    candidate.caveat =
        "this helps only NCCL: if P2P itself is broken, peer copies outside NCCL (PyTorch's, vLLM's own allreduce) "
        "still lose data";
  }
  return found;
}

Candidates curedByLibrary(const Evidence& evidence) {
  const auto differs = [&](const RankFacts& rank) {
    return rank.identity.nccl_version != evidence.ranks.front().identity.nccl_version;
  };
  const Workaround* cure = curedBy(evidence, knowledge::kOtherLibrary);
  if (cure == nullptr || std::ranges::any_of(evidence.ranks, differs)) return {};
  return {cureOf(evidence, *cure, "")};
}

/// No setting cured the failure, but the user's own values ruled out some that might have.
Candidates limitedBySettings(const Evidence& evidence) {
  const Trial* failure = recurringFailure(evidence);
  if (failure == nullptr || !evidence.search || !evidence.search->finished || evidence.search->explainsFailure())
    return {};
  const bool inCollective = failure->incident->at.activity == Activity::Collective;
  std::set<std::string> limiting;
  for (const RankFacts& rank : evidence.ranks) {
    for (const std::string key : {"NCCL_ALGO", "NCCL_PROTO"}) {
      if (inCollective && rank.setting(key)) limiting.insert(key);
    }
    if (rank.setting("NCCL_NET") && failure->uses("NET/") && !failure->uses("NET/Socket")) limiting.insert("NCCL_NET");
  }
  if (limiting.empty()) return {};
  return {note(fmt::format("the search kept to your own {}, and tried nothing that {} out",
                           describeList({limiting.begin(), limiting.end()}),
                           limiting.size() == 1 ? "it rules" : "they rule"))};
}

Candidates shmTooSmall(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  const RankLine* line = failure == nullptr ? nullptr : warningWith(*failure, {"shm-full"});
  if (line == nullptr) return {};
  Candidate finding{.confidence = Confidence::Proven,
                    .evidence = describeFailureAndCure(evidence),
                    .hosts = evidence.hostsOf({line->rank})};
  finding.title = "/dev/shm is too small for NCCL on " + describeList(finding.hosts);
  const HostFacts* host = finding.hosts.empty() ? nullptr : evidence.findHost(finding.hosts.front());
  if (host != nullptr && host->shm_bytes && host->shm_free_bytes) {
    finding.evidence.insert(finding.evidence.begin(),
                            fmt::format("/dev/shm holds {}, of which {} was free", formatSize(*host->shm_bytes),
                                        formatSize(*host->shm_free_bytes)));
  }
  const auto stillFull = [](const Trial& trial) {
    return trial.spec.change.settings.contains("NCCL_SHM_DISABLE") && warningWith(trial, {"dev-shm-named"}) != nullptr;
  };
  if (std::ranges::any_of(evidence.trials, stillFull)) {
    finding.caveat =
        "NCCL_SHM_DISABLE=1 does not help here: NCCL's network transport keeps a pool in /dev/shm too, and it does "
        "not fit";
  }
  return {finding};
}

}  // namespace

Detectors workaroundDetectors() {
  return {{"setting-cures", curedBySwitches},
          {"nccl-regression", curedByLibrary},
          {"shm-too-small", shmTooSmall},
          {"setting-limits-search", limitedBySettings}};
}

}  // namespace ncclprobe::diagnosis
