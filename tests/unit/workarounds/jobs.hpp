#pragma once

#include <string>

#include "model/evidence.hpp"

namespace ncclprobe::test {

/// A trial of these ranks that has failed in its first collective, over P2P and InfiniBand.
inline Trial failedTrial(const TrialSpec& spec, Outcome outcome = Outcome::Hang) {
  const Step at{.activity = Activity::Collective,
                .phase = Phase::Enqueued,
                .collective = spec.workload.collectives.front(),
                .bytes = 8};
  return {.spec = spec,
          .outcome = outcome,
          .incident = Incident{.outcome = outcome, .at = at, .groups = {{.step = at, .ranks = spec.ranks}}},
          .transports = {"NET/IB/GDRDMA", "P2P/CUMEM"},
          .networks = {"IB"}};
}

/// A job that has failed. Its hosts, host0 and on, each have the cards mlx5_0 and on.
inline Evidence failedJob(int hosts, int ranksPerHost, int cards = 0, Outcome outcome = Outcome::Hang) {
  Evidence evidence{.plan = Plan{}};
  TrialSpec everyone;
  for (int rank = 0; rank < hosts * ranksPerHost; ++rank) {
    evidence.ranks.push_back({.rank = rank,
                              .host = "host" + std::to_string(rank / ranksPerHost),
                              .local_rank = rank % ranksPerHost,
                              .identity = {.nccl_version = 22707}});
    everyone.ranks.push_back(rank);
    if (rank % ranksPerHost != 0) continue;
    HostFacts& host = evidence.hosts.emplace_back(HostFacts{.name = evidence.ranks.back().host});
    for (int card = 0; card < cards; ++card)
      host.rdma.ports.push_back({.device = "mlx5_" + std::to_string(card), .state = "ACTIVE"});
  }
  evidence.trials = {failedTrial(everyone, outcome)};
  return evidence;
}

inline Evidence withSettings(Evidence evidence, const Environment& settings) {
  for (RankFacts& rank : evidence.ranks) rank.settings = settings;
  return evidence;
}

/// The rank as it would be after the change. Its nccl.conf stays as it is.
inline RankFacts changed(RankFacts rank, const Change& change) {
  rank.settings = applied(rank.settings, change.settings);
  if (change.per_host.contains(rank.host)) rank.settings = applied(rank.settings, change.per_host.at(rank.host));
  return rank;
}

}  // namespace ncclprobe::test
