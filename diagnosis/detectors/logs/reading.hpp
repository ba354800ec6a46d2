#pragma once

#include <optional>
#include <string>

#include "diagnosis/detector.hpp"
#include "knowledge/sign.hpp"

// What the detectors that look at logs share.
namespace ncclprobe::diagnosis::logs {

using knowledge::find;
using knowledge::has;
using knowledge::Sign;
using Signs = std::vector<Sign>;

/// Whom a line blames: nobody, or the hosts or ranks that printed it.
enum class Blames { Nobody, Host, Rank };

/// Gives the command that tests the job's hosts. It has a launcher only if the logs show several.
const char* probeCommandFor(const LogFacts& logs);

/// Returns null if none of the signs was seen.
const Sighting* earliest(const LogFacts& logs, const Signs& signs);
inline bool hasAny(const LogFacts& logs, const Signs& signs) { return earliest(logs, signs) != nullptr; }
/// Returns the earliest line that is a fault in itself, and not a consequence of one, or null.
const Sighting* firstFault(const LogFacts& logs);
/// Whether any of those lines is more than an unknown warning.
bool hasKnownFault(const LogFacts& logs);
/// Returns the first fault or else the earliest that shows any failure, or null.
const Sighting* firstError(const LogFacts& logs);
/// Whether one is known to have come first. Without time stamps, only lines of one file can be compared.
bool standsBefore(const Sighting& one, const Sighting& other);
/// Counts the faults, and the job's own exception, that came before the line.
int faultsBefore(const LogFacts& logs, const Quote& line);
/// Returns the first exception, unless a signature explains it or it follows a failure of communication.
const JobEvent* ownException(const LogFacts& logs);
/// Whether a process reported a lost peer with more than a warning.
bool lostPeerWithError(const LogFacts& logs);

bool anyValueHas(const LogFacts& logs, Trait trait, std::string_view text);
bool spansHosts(const LogFacts& logs);
bool hasGeForce(const LogFacts& logs);
/// Returns the trait's highest value as a number, such as 22705 for "2.27.5", or 0.
int versionOf(const LogFacts& logs, Trait trait);
/// Whether the GPUs are Blackwell, and NCCL is not known to be new enough for them.
bool ncclMayBeTooOld(const LogFacts& logs);

/// The time from the last step to an end from outside. The scheduler may be in another time zone than the job, so a
/// silence of whole half hours is taken for that, and one of whole hours and a short while is unclear.
enum class Silence { Short, TimeZone, Unclear, Long };
Silence silenceBeforeEnd(const Timeline& timeline);

/// How the logs show a job that stopped without an error.
struct Stall {
  bool in_init = false;
  std::string what;
  const Sighting* shown_by = nullptr;
};
std::optional<Stall> stallOf(const LogFacts& logs);
/// Whether NCCL or CUDA failed, a process crashed, or the job stalled.
bool troubled(const LogFacts& logs);
/// Whether the text shows that, or any other failure.
bool showsFailure(const LogFacts& logs);
/// Whether the job made steps or finished, or some communication worked.
bool showsSuccess(const Evidence& evidence);

/// Quotes the earliest of the signs, if any was seen, and blames those who printed any of them. `probe` knows the
/// ranks' hosts if the logs are its workers'.
Candidates blame(const LogFacts& logs, const Signs& signs, Confidence confidence, const std::string& title,
                 Blames whom = Blames::Nobody, const Evidence* probe = nullptr);
/// These two make a suspect for a line, or for a stall, that fits several causes.
Candidates suspect(const LogFacts& logs, const Signs& signs, Odds odds, const std::string& title);
Candidates suspectForStall(const LogFacts& logs, const Stall& stall, Odds odds, const std::string& title);

template <Trait Which>
Values valuesOf(const LogFacts& logs) {
  return logs.values(Which);
}

/// Adds the lines that show a trait's or a setting's values.
Candidates quoting(Candidates candidates, const Values& values);
Candidates asWarnings(Candidates candidates);
Candidates yielding(Candidates candidates, Yields yields);

/// Makes a detector for `analyze` alone. In the probe, experiments know better.
Detector inAnalysis(CauseId cause, std::function<Candidates(const LogFacts&)> detect);

}  // namespace ncclprobe::diagnosis::logs
