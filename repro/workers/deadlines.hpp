#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "base/clock.hpp"
#include "model/link.hpp"
#include "model/plan.hpp"
#include "model/rank.hpp"

// How long the probe waits for each thing.
namespace ncclprobe::repro {

/// Healthy machines have taken nearly this long to start NCCL, so a shorter wait proves no hang.
inline constexpr Seconds kSlowestSoundInit{60};

struct Deadlines {
  Seconds stall{5};                ///< Applies once every rank has enqueued an operation.
  Seconds init{60};                ///< Applies to every other step.
  Seconds contact{15};             ///< Applies to a supervisor's heartbeat.
  std::optional<Step> known_hang;  ///< A hang that got the full wait once. At that step, half the wait is enough.
  /// Replaces `init` in NCCL's steps until the search begins. It is empty if the user gave --init-timeout.
  std::optional<Seconds> first_init;
  Seconds longest_stall{0};  ///< RDMA's retries can lengthen `stall` up to this.
  /// The links on which raw copies lost all writes. A first collective that NCCL sends over one is bound to hang.
  std::set<Link> lost_links;
  Seconds predicted_stall{0};  ///< Replaces `stall` for such a collective, if it is shorter.
};

inline bool isFirstCollective(const Step& step) { return step.activity == Activity::Collective && step.operation == 1; }

/// Gives `lost_links`. It is empty where the user gave a timeout, or where other jobs may hold a GPU up.
std::set<Link> linksThatPredictHang(const Plan& plan, const std::vector<LinkResult>& links);
/// Gives `predicted_stall`. A machine that was slow to make the communicator gets as long for its first collective.
inline Seconds predictedStall(Seconds init) { return std::max(Seconds(1), init); }

/// A timeout that the user gave is kept as it is. The others are fitted to the budget.
Deadlines deadlinesFor(const Plan& plan, int ranks);

/// How a worker's RDMA connections resend a lost packet. Both are zero if it has none, or if they never resend.
struct RdmaRetries {
  double seconds_each = 0;
  int count = 0;

  /// The wait that outlasts the retries of a healthy fabric, and ends before NCCL gives up.
  [[nodiscard]] Seconds wait() const;
};

/// The retries that this rank's NCCL and settings give to an RDMA connection.
RdmaRetries rdmaRetriesOf(const RankFacts& rank);

}  // namespace ncclprobe::repro
