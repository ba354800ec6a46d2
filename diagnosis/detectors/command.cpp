// What `bisect` has found out about the user's command. No other detector sees its evidence, because nothing was
// probed.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool failedIfChanged(const Trial& trial) { return trial.spec.change.empty() || trial.incident; }

Candidates faultsOfFirstRun(const Evidence& evidence) {
  const CommandFacts& command = evidence.command.value();
  const bool cured = workaroundOf(evidence) != nullptr;
  Candidates found;
  for (const Finding& fault : command.faults) {
    // Unlike a replay, this search runs where the fault was seen, so the parts that it names still hold.
    Candidate finding = candidateOf(fault);
    std::tie(finding.scope, finding.hosts, finding.links, finding.nics, finding.cause, finding.settle) =
        std::tie(fault.scope, fault.hosts, fault.links, fault.nics, fault.cause, fault.settle);
    if (!cured) finding.caveat = fault.caveat;
    finding.earlier_faults = static_cast<int>(found.size());
    if (found.empty() && evidence.search) {
      finding.evidence.insert(finding.evidence.begin(), describeRuns(evidence));
      if (evidence.search->finished && evidence.search->unchanged.failures > 1 &&
          std::ranges::all_of(evidence.trials, failedIfChanged))
        finding.title += "; no setting that was tried cures it";
    }
    // The cure says more than that the job hangs.
    if (cured && (finding.id == "nccl-hang"_cause || finding.id == "nccl-error"_cause))
      finding.yields = Yields::ToAnyError;
    found.push_back(std::move(finding));
  }
  return found;
}

Candidates notSearched(const Evidence& evidence) {
  const CommandFacts& command = evidence.command.value();
  if (command.obstacle) {
    Candidate finding = warning(command.obstacle->title);
    finding.fix = command.obstacle->fix;
    finding.untested = true;
    return {finding};
  }
  if (!command.own_fault) return {};
  Candidate finding = note("no NCCL setting cures that, so none was tried");
  if (!command.faults.empty() && knowledge::isAbout(command.faults.front(), "rank-absent"))
    finding.title += "; if the rank was only slow, give a longer --stall-timeout";
  finding.id = "bisect-declined"_cause;
  return {finding};
}

Candidates runsThatDidNotCount(const Evidence& evidence) {
  std::set<std::string> notes;
  for (const Trial& trial : evidence.trials) {
    if (trial.outcome == Outcome::NotApplicable) notes.insert(trial.note);
  }
  if (notes.empty() || evidence.command.value().obstacle) return {};
  const std::vector<std::string> reasons(notes.begin(), notes.end());
  const size_t runs = std::ranges::count(evidence.trials, Outcome::NotApplicable, &Trial::outcome);
  Candidate finding =
      note(fmt::format("{} showed nothing: {}", counted(runs, "run"), describeList(reasons, 2)), reasons);
  finding.untested = runs == evidence.trials.size();
  if (finding.untested) finding.severity = Severity::Warning;
  return {finding};
}

Candidates failureStayedAway(const Evidence& evidence) {
  const CommandFacts& command = evidence.command.value();
  if (!command.faults.empty() || command.obstacle || evidence.early_end) return {};
  std::string advice = "to catch a rare fault, ask for more runs with --repeat";
  if (command.cut_short) {
    advice += fmt::format("; a run that lasted {:g} s was stopped there, so raise --pass-after to catch a later one",
                          command.pass_after.value_or(0));
  }
  return {note(advice)};
}

Candidates unseenInPasses(const Evidence& evidence) {
  const CommandFacts& command = evidence.command.value();
  return command.faults.empty() && !command.unseen.empty() ? Candidates{note(command.unseen)} : Candidates{};
}

Candidates searchInterrupted(const Evidence& evidence) {
  if (!evidence.early_end) return {};
  const std::string& folder = evidence.command.value().folder;
  const std::string resume =
      folder.empty() ? "run it again" : fmt::format("run it again with --out {} to resume it", shellQuote(folder));
  Candidate finding = warning(fmt::format("the search stopped after {}: {}", counted(evidence.trials.size(), "run"),
                                          evidence.early_end->detail));
  finding.fix = resume;
  if (evidence.firstFailure() != nullptr) finding.title += "; " + resume;
  finding.untested = true;
  return {finding};
}

}  // namespace

Detectors commandDetectors() {
  Detectors all = workaroundDetectors();
  all.insert(all.end(), {{"nccl-hang", faultsOfFirstRun},
                         {"bisect-impossible", notSearched},
                         {"runs-not-counted", runsThatDidNotCount},
                         {"command-passed", failureStayedAway},
                         {"calls-unseen", unseenInPasses},
                         {"ended-early", searchInterrupted}});
  return all;
}

}  // namespace ncclprobe::diagnosis
