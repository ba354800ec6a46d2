#pragma once

#include <vector>

#include "model/evidence.hpp"

// Which RDMA ports NCCL would use, and how.
namespace ncclprobe::repro::rdma {

/// A port that NCCL's settings leave to some rank, and what that rank's NCCL would set for it.
struct ChosenPort {
  const IbPort* port = nullptr;
  int gid_index = 0;
  int pkey_index = 0;
  int service_level = 0;
  int traffic_class = 0;
  bool named = false;  ///< NCCL_IB_HCA lists it by its whole name, so the user means it to be used.
};

/// Lists them in NCCL's order. The inactive ones are there too, since they hold a place among the rails.
std::vector<ChosenPort> choosePorts(const HostFacts& host, const std::vector<const RankFacts*>& ranks);

/// The entry of a RoCE port's GID table that this rank's NCCL would choose.
int chooseGidIndex(const IbPort& port, const RankFacts& rank);

bool wantsRelaxedOrdering(const RankFacts& rank);

}  // namespace ncclprobe::repro::rdma
