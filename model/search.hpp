#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "model/finding.hpp"
#include "model/rank.hpp"
#include "model/trial.hpp"

// What the search found out.
namespace ncclprobe {

struct Tally {
  int runs = 0;
  int failures = 0;
};

struct Workaround {
  Change change;
  std::vector<std::string> switches;  ///< What the change does, by the names in knowledge/: "p2p-off".
  Confidence confidence = Confidence::Likely;
  std::vector<std::string> caveats;
  std::vector<std::string> transports;
  std::optional<double> busbw;
  int passes = 0;
  double luck = 1;   ///< An upper bound on the odds that a change without effect would have looked this good.
  std::string cost;  ///< What it costs in speed, or why that is unknown.
};

enum class CulpritKind {
  Gpu,
  GpuPair,
  Host,
  HostPair,
  Group,        ///< Three or more that fail only together.
  Inseparable,  ///< There are two suspects, and no third to try either of them with.
  Nobody,       ///< Others fail alike, or it takes many ranks.
};
NCCLPROBE_NAMES(CulpritKind, "gpu", "gpu-pair", "host", "host-pair", "group", "inseparable", "nobody");

struct Culprit {
  CulpritKind kind = CulpritKind::Nobody;
  std::vector<int> ranks;
  std::vector<std::string> hosts;
  std::vector<Link> links;  ///< Both directions, unless only one was seen to fail.
  Confidence confidence = Confidence::Likely;
  std::string symptom;
  Tally with;
  Tally without;     ///< The runs with another in its place.
  int partners = 0;  ///< With how many others it failed, each of which passes without it. It is 0 if it fails alone.
  double luck = 1;
  int fewest_ranks = 0;            ///< The size of the smallest group that failed.
  bool transport_changed = false;  ///< The groups without it did not use the same transports.
  double busbw = 0;                ///< If it is slow, groups with it reach this, and similar ones the next.
  double usual_busbw = 0;

  [[nodiscard]] bool named() const { return kind < CulpritKind::Inseparable; }
};

/// Gives its ranks, or its hosts if it names no rank.
std::string describeMembers(const Culprit& culprit);

/// Whether all of a named culprit is among these ranks, which are in order. One rank of a host stands for the host.
bool takesPart(const Culprit& culprit, const std::vector<RankFacts>& facts, const std::vector<int>& ranks);

/// The ranks that are left without the named culprits. Either end of a bad link may be left out, so there can be
/// several.
struct Remainder {
  Trial trial;                           ///< Their failed run, or else their latest.
  std::optional<Workaround> workaround;  ///< It cures that failure on these ranks, not on the whole job.
};

struct SearchResult {
  Tally unchanged;  ///< Runs of the user's own set-up, the first failure included.
  std::optional<Workaround> workaround;
  std::vector<Culprit> culprits;
  std::vector<Remainder> remainders;  ///< Those that passed, and those whose failure no culprit explains.
  bool remainders_pending = false;    ///< Some of what is left without the culprits has not been run.
  bool speeds_compared = false;       ///< Groups were timed side by side, to the end.
  std::optional<Trial> smallest;      ///< The failed trial with the fewest ranks and bytes.
  std::vector<int> wedged_ranks;
  bool subsets_skipped = false;  ///< In this replay, subsets of the ranks would make different calls.
  bool followed_fabric = false;  ///< It ended on confirming a way round what the fabric stage had found.
  bool finished = false;

  /// Whether it has found a culprit or a way round the failure.
  [[nodiscard]] bool explainsFailure() const {
    return workaround || followed_fabric || std::ranges::any_of(culprits, &Culprit::named);
  }
};

}  // namespace ncclprobe
