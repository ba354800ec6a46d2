#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "model/step.hpp"
#include "model/work.hpp"

namespace ncclprobe {

enum class Outcome { Pass, Slow, Hang, Corrupt, Error, Crash, NotApplicable };
NCCLPROBE_NAMES(Outcome, "pass", "slow", "hang", "corrupt", "error", "crash", "not-applicable");

inline bool isFailure(Outcome outcome) {
  return outcome != Outcome::Pass && outcome != Outcome::Slow && outcome != Outcome::NotApplicable;
}

/// What a rank was doing when its group failed. The roles that say most about the cause come first.
enum class Role { Crashed, Frozen, Failed, Absent, SawWrongData, LostPeer, Waiting, Finished };
NCCLPROBE_NAMES(Role, "crashed", "frozen", "failed", "absent", "saw-wrong-data", "lost-peer", "waiting", "finished");

/// Ranks that were in the same state.
struct RankGroup {
  Role role = Role::Waiting;
  Step step;
  std::string message;
  std::vector<int> ranks;
  std::vector<std::string> signs;  ///< What the message shows. Reports do not save them.
};

/// A failure of a group of workers.
struct Incident {
  Stage stage = Stage::Collective;
  Outcome outcome = Outcome::Hang;
  Step at;
  std::vector<RankGroup> groups;  ///< Sorted by role.
  std::optional<Mismatch> mismatch;
  double waited_seconds = 0;  ///< How long the group had made no progress.
  double wanted_seconds = 0;  ///< How long the wait should have been, if the budget made it far shorter.

  [[nodiscard]] std::vector<int> ranksIn(Role role) const;
};

/// "allreduce hangs at 8 B"
std::string describeSymptom(const Incident& incident);
std::string describe(Role role);
/// "rank 2 frozen (allreduce of 8 B, enqueued)"
std::string describe(const RankGroup& group);

/// A change to the user's set-up.
struct Change {
  Settings settings;
  std::map<std::string, Settings> per_host;
  std::optional<std::string> nccl_lib;

  [[nodiscard]] bool empty() const { return settings.empty() && per_host.empty() && !nccl_lib; }
  /// The host's own settings stand over those for all.
  [[nodiscard]] Settings settingsOn(const std::string& host) const;
  bool operator==(const Change&) const = default;
};

/// "NCCL_P2P_DISABLE=1", or "no change"
std::string describe(const Change& change);

enum class Purpose {
  Baseline,
  Candidate,  ///< Tries a change that may cure the failure.
  Confirm,
  Subset,     ///< Runs some of the ranks, to find the part at fault.
  Shrink,     ///< Looks for the smallest reproducer.
  KnownGood,  ///< Checks that a GPU still works after a hang.
  Unmask,     ///< Shortens NCCL's timeouts, so that it reports its error.
};
NCCLPROBE_NAMES(Purpose, "baseline", "candidate", "confirm", "subset", "shrink", "known-good", "unmask");

struct TrialSpec {
  Purpose purpose = Purpose::Baseline;
  Change change;
  std::vector<int> ranks;  ///< Launch ranks, in the communicator's order.
  Workload workload;       ///< Without collectives, the trial is init and teardown.
};

/// A warning in one rank's NCCL log. Reports save only the rank and the text.
struct RankLine {
  int rank = 0;
  std::string text;
  std::string message;  ///< The text from "NCCL WARN" on.
  std::vector<std::string> signs;
  std::vector<std::string> devices;  ///< The words that stand where NCCL names an RDMA device.
};

struct Trial {
  TrialSpec spec;
  Outcome outcome = Outcome::Pass;
  std::optional<Incident> incident;
  std::vector<std::string> transports;  ///< From NCCL's log: "P2P/CUMEM", "SHM/direct", "NET/IB/GDRDMA", "NVLS".
  std::vector<std::string> networks;    ///< What NCCL chose for traffic between hosts, used or not.
  std::vector<RankLine> warnings;       ///< Distinct warnings that matter. Causes come before their fallout.
  std::optional<double> busbw;          ///< GB/s at the largest size.
  std::string note;
  int round = 0;  ///< Trials of one round ran at the same time.
  double seconds = 0;

  [[nodiscard]] bool uses(std::string_view transportPrefix) const;
};

}  // namespace ncclprobe
