#include "diagnosis/failure.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "knowledge/settings.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::string quote(const RankLine& warning) { return fmt::format("rank {}: {}", warning.rank, warning.message); }

}  // namespace

const Workaround* workaroundOf(const Evidence& evidence) {
  if (!evidence.search || !evidence.search->workaround || evidence.firstFailure() == nullptr) return nullptr;
  return &*evidence.search->workaround;
}

const Workaround* curedBy(const Evidence& evidence, std::string_view switchName) {
  const Workaround* cure = workaroundOf(evidence);
  return cure != nullptr && std::ranges::count(cure->switches, switchName) > 0 ? cure : nullptr;
}

const Workaround* curedAs(const Evidence& evidence, knowledge::CauseId cause) {
  const auto meansIt = [&](const std::string& switchName) {
    const knowledge::Switch* row = knowledge::findSwitch(switchName);
    return row != nullptr && row->means == cause;
  };
  const Workaround* cure = workaroundOf(evidence);
  return cure != nullptr && std::ranges::any_of(cure->switches, meansIt) ? cure : nullptr;
}

const Trial* passWithoutCulprits(const Evidence& evidence) {
  if (!evidence.search) return nullptr;
  const std::vector<Remainder>& remainders = evidence.search->remainders;
  const auto passed = std::ranges::find_if(remainders, [](const Remainder& rest) { return !rest.trial.incident; });
  return passed == remainders.end() ? nullptr : &passed->trial;
}

std::string atItsRate(const Evidence& evidence, const Trial& trial) {
  const bool timed = trial.busbw > 0 && trial.spec.ranks.size() > 1 && ranksSharingGpus(evidence.ranks).empty();
  return timed ? " at " + formatRate(trial.busbw.value_or(0)) : "";
}

bool transportWorksWithoutCulprits(const Evidence& evidence) {
  const Workaround* cure = workaroundOf(evidence);
  const Trial* rest = passWithoutCulprits(evidence);
  if (cure == nullptr || rest == nullptr || std::ranges::none_of(evidence.search->culprits, &Culprit::named))
    return false;
  std::vector<std::string> avoided = evidence.firstFailure()->transports;
  std::erase_if(avoided, [&](const std::string& used) { return std::ranges::count(cure->transports, used) > 0; });
  return !avoided.empty() && std::ranges::all_of(avoided, [&](const std::string& used) { return rest->uses(used); });
}

bool collectivesPassed(const Evidence& evidence) {
  const auto outcome = evidence.outcomeOf(Stage::Collective);
  return (outcome == Outcome::Pass || outcome == Outcome::Slow) && evidence.firstFailure() == nullptr;
}

bool anyCopyFailed(const Evidence& evidence) {
  return std::ranges::any_of(evidence.links, isFailure, &LinkResult::outcome);
}

bool neverCameBack(const Evidence& evidence) {
  return evidence.firstFailure() != nullptr && evidence.search && evidence.search->finished &&
         evidence.search->unchanged.runs > 1 && std::ranges::count_if(evidence.trials, isFailure, &Trial::outcome) == 1;
}

const Trial* recurringFailure(const Evidence& evidence) {
  const auto& search = evidence.search;
  if (search && search->finished && search->unchanged.failures <= 1 && search->unchanged.runs > 1) return nullptr;
  return evidence.firstFailure();
}

bool workerStopped(const Incident& incident) {
  return !incident.groups.empty() && incident.groups.front().role <= Role::Frozen;
}

knowledge::CauseId symptomOf(Outcome outcome) {
  if (outcome == Outcome::Crash) return "rank-crashed";
  if (outcome == Outcome::Hang) return "nccl-hang";
  if (outcome == Outcome::Corrupt) return "data-corrupt";
  return "nccl-error";
}

const RankLine* warningWith(const Trial& trial, const std::vector<knowledge::Sign>& signs) {
  const auto found =
      std::ranges::find_if(trial.warnings, [&](const RankLine& line) { return knowledge::shows(line.signs, signs); });
  return found == trial.warnings.end() ? nullptr : &*found;
}

std::optional<std::string> failureShows(const Evidence& evidence, const std::vector<knowledge::Sign>& signs) {
  const Trial* failure = evidence.firstFailure();
  if (const RankLine* line = failure == nullptr ? nullptr : warningWith(*failure, signs))
    return fmt::format("rank {}: {}", line->rank, line->text);
  for (const Incident* incident : ownIncidents(evidence)) {
    for (const RankGroup& group : incident->groups) {
      if (knowledge::shows(group.signs, signs)) return fmt::format("{}: {}", describeRanks(group.ranks), group.message);
    }
  }
  return std::nullopt;
}

std::vector<const Incident*> ownIncidents(const Evidence& evidence) {
  std::vector<const Incident*> incidents;
  for (const Incident& incident : evidence.incidents) incidents.push_back(&incident);
  if (const Trial* failure = evidence.firstFailure()) incidents.push_back(&*failure->incident);
  return incidents;
}

std::vector<std::string> describeFailure(const Incident& incident, const Trial* trial) {
  constexpr size_t kMostGroups = 4;
  std::string symptom = describeSymptom(incident);
  if (trial != nullptr && !trial->transports.empty()) symptom += ", via " + describeList(trial->transports);
  if (incident.outcome == Outcome::Hang) symptom += fmt::format(": no progress for {:.1f} s", incident.waited_seconds);
  if (incident.mismatch) symptom += ": " + describe(*incident.mismatch);
  std::vector<std::string> lines{symptom};
  if (trial != nullptr && !trial->warnings.empty()) lines.push_back(quote(trial->warnings.front()));
  for (size_t i = 0; i < std::min(incident.groups.size(), kMostGroups); ++i)
    lines.push_back(describe(incident.groups[i]));
  if (incident.mismatch) lines.push_back(describeFirstWrong(*incident.mismatch));
  return lines;
}

Tally countRuns(const Evidence& evidence, Outcome failure, const std::function<bool(const Trial&)>& counts) {
  Tally runs;
  for (const Trial& trial : evidence.trials) {
    if ((trial.outcome != failure && trial.outcome != Outcome::Pass) || !counts(trial)) continue;
    ++runs.runs;
    runs.failures += trial.outcome == failure ? 1 : 0;
  }
  return runs;
}

Tally unchangedRuns(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr) return {};
  Tally runs = countRuns(evidence, failure->outcome, [&](const Trial& trial) {
    const TrialSpec& spec = trial.spec;
    return spec.change.empty() && spec.ranks == failure->spec.ranks && spec.workload == failure->spec.workload;
  });
  if (evidence.burn_in && failure->spec.workload == evidence.trials.front().spec.workload)
    runs.runs += evidence.burn_in->runs_left_out;
  return runs;
}

std::string describeFailures(Tally tally) {
  if (tally.failures > 0 && tally.failures < tally.runs)
    return fmt::format("{} of {} runs failed", tally.failures, tally.runs);
  const char* verb = tally.failures > 0 ? "failed" : "passed";
  return tally.runs == 1
             ? fmt::format("the only run {}", verb)
             : fmt::format("{} runs {}", tally.runs == 2 ? "both" : fmt::format("all {}", tally.runs), verb);
}

std::string describeRuns(const Evidence& evidence) {
  const Tally unchanged = unchangedRuns(evidence);
  std::string text = fmt::format("with your own settings, {}", describeFailures(unchanged));
  if (const Workaround* cure = workaroundOf(evidence))
    text += fmt::format("; with {}, {}", describe(cure->change), describeFailures({cure->passes, 0}));
  return text;
}

std::vector<std::string> describeFailureAndCure(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr) return {};
  if (evidence.command && !evidence.command->faults.empty()) {
    const Finding& fault = evidence.command->faults.front();
    std::vector<std::string> lines{describeRuns(evidence), fault.title};
    lines.insert(lines.end(), fault.evidence.begin(), fault.evidence.end());
    return lines;
  }
  std::vector<std::string> lines = describeFailure(*failure->incident, failure);
  if (!evidence.search) return lines;
  lines.insert(lines.begin() + 1, describeRuns(evidence));
  for (const Trial& trial : evidence.trials) {
    if (trial.spec.purpose != Purpose::Unmask || trial.warnings.empty()) continue;
    lines.insert(lines.begin() + 1, "with shorter NCCL timeouts, " + quote(trial.warnings.front()));
  }
  return lines;
}

std::string describe(const Mismatch& mismatch) {
  return counted(mismatch.wrong, "wrong element") +
         (mismatch.untouched ? ", the first of which was never written" : "");
}

std::string describeFirstWrong(const Mismatch& mismatch) {
  return fmt::format("the first wrong element is at offset {}{}", mismatch.first_offset,
                     mismatch.untouched ? "" : ": expected " + mismatch.expected + ", found " + mismatch.found);
}

}  // namespace ncclprobe::diagnosis
