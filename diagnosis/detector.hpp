#pragma once

#include <climits>
#include <functional>
#include <optional>
#include <vector>

#include "knowledge/causes.hpp"
#include "model/evidence.hpp"

// A detector sees only the evidence, and offers candidates. It says how a candidate relates to others, and the resolver
// acts on that.
namespace ncclprobe::diagnosis {

using knowledge::CauseId;
using knowledge::operator""_cause;

/// What a candidate rests on. Among those that are equally severe and certain, an earlier basis comes first.
enum class Basis {
  HardwareError,  ///< A dead GPU explains whatever else went wrong, and the kernel's log has a clock of its own.
  LogMessage,     ///< An error may be why a rank stayed away, so it comes before the records of calls.
  CallRecords,
  RankCounts,  ///< PyTorch's watchdog or RAS counted each rank's collectives.
  Subsets,
  HostFacts,
  Tests,
  WorkerLog,     ///< In the probe, experiments know better than a message.
  Outcome,       ///< It says only what failed.
  Circumstance,  ///< Whatever says why comes first.
};

/// What else rules a candidate out. Only candidates with an earlier value here can do so.
enum class Yields {
  Never,
  ToProvenCause,    ///< A proven error that is more than a symptom.
  ToObservedFault,  ///< An error that is more than a suspect.
  ToAnyFault,       ///< The same, even one that itself yields to an observed fault.
  ToAnyError,
  ToAnyWarning,
};

/// How often public reports confirmed a suspect, among those that the same symptom fits.
enum class Odds { High, Fair, Low, Unknown };

/// A finding before the resolver has seen it. Its first members are those of Finding.
struct Candidate {
  std::optional<CauseId> id;  ///< By default, this is the detector's cause.
  Severity severity = Severity::Error;
  Confidence confidence = Confidence::Likely;
  std::optional<Scope> scope;  ///< By default, the scope and the fix are those in the cause's row.
  std::string title;
  std::optional<Explanation> cause;
  std::string fix;
  std::vector<std::string> evidence;
  std::vector<int> ranks;
  std::vector<std::string> hosts;  ///< By default, these are the hosts of the ranks.
  std::vector<Link> links;
  std::vector<Nic> nics;
  std::string caveat;
  std::string settle;
  bool untested = false;

  std::optional<CauseId> explains;    ///< The symptom that this is a cause of.
  std::vector<CauseId> ruled_out_by;  ///< An error or a warning about one of these causes rules it out.
  Yields yields = Yields::Never;
  std::optional<Severity> otherwise;  ///< If it yields, it stays with this severity, as a fact that explains nothing.
  bool is_outcome = false;            ///< It is no explanation: the records show the job's calls going wrong.
  /// Any of the parts that it names may have the fault. It is ranked by its confidence, but never reported as proven.
  bool part_unknown = false;

  Basis basis = Basis::Tests;
  int earlier_faults = 0;  ///< How many other faults the logs show before it.
  Odds odds = Odds::Unknown;
  int place = INT_MAX;  ///< Its row in the table of suspects, which orders those with equal odds.
};
using Candidates = std::vector<Candidate>;

/// Recognises one cause in one kind of evidence. Several detectors may look for one cause.
struct Detector {
  CauseId cause;
  std::function<Candidates(const Evidence&)> detect;
};
using Detectors = std::vector<Detector>;

/// Makes a fact that is harmless as far as anything has shown.
inline Candidate note(std::string title, std::vector<std::string> evidence = {}) {
  return {.severity = Severity::Info,
          .confidence = Confidence::Proven,
          .title = std::move(title),
          .evidence = std::move(evidence)};
}

/// Makes a fact that passing tests cannot clear.
inline Candidate warning(std::string title, std::vector<std::string> evidence = {}) {
  Candidate candidate = note(std::move(title), std::move(evidence));
  candidate.severity = Severity::Warning;
  return candidate;
}

/// Offers again what was found in a job's recorded calls.
inline Candidate candidateOf(const Finding& fault) {
  return {.id = CauseId::find(fault.id),
          .confidence = fault.confidence,
          .title = fault.title,
          .fix = fault.fix,
          .evidence = fault.evidence,
          .ranks = fault.ranks,
          .basis = Basis::CallRecords};
}

/// Each file of detectors ends in a list of them. The order of the lists, and within them, means nothing.
Detectors allDetectors();
/// The evidence of `bisect` goes to these alone.
Detectors commandDetectors();

Detectors callDetectors();
Detectors comparisonDetectors();
Detectors completionDetectors();
Detectors coverageDetectors();
Detectors culpritDetectors();
Detectors cudaErrorDetectors();
Detectors deviceDetectors();
Detectors differenceDetectors();
Detectors driverDetectors();
Detectors endingDetectors();
Detectors fabricDetectors();
Detectors fallbackDetectors();
Detectors gpuDetectors();
Detectors inputDetectors();
Detectors libraryDetectors();
Detectors libraryWaitDetectors();
Detectors listedPortDetectors();
Detectors logOutcomeDetectors();
Detectors messageDetectors();
Detectors ncclNoteDetectors();
Detectors networkDetectors();
Detectors pciDetectors();
Detectors peerDetectors();
Detectors processDetectors();
Detectors rdmaDetectors();
Detectors runDetectors();
Detectors settingDetectors();
Detectors speedDetectors();
Detectors stackDetectors();
Detectors suspectDetectors();
Detectors symptomDetectors();
Detectors toolDetectors();
Detectors watchdogDetectors();
Detectors workaroundDetectors();

}  // namespace ncclprobe::diagnosis
