#pragma once

#include "repro/search/remedies.hpp"

namespace ncclprobe::repro {

/// What to try first, where raw RDMA has shown a fault or a limit.
struct FabricLeads {
  std::vector<int> rest;  ///< The ranks that are left without the hosts at fault. It is empty if too few would be.
  std::vector<Remedy> remedies;
};

FabricLeads fabricLeads(const Evidence& known, const Trial& failure);

/// Leaves these cards out on their own hosts. It gives nothing if a host would have none left.
std::optional<Remedy> remedyWithoutCards(const Evidence& known, const std::vector<Nic>& nics);

/// Leaves out the cards at which the data of the user's own command was seen to be stuck.
std::vector<Remedy> remediesForStuckCards(const Evidence& known);

}  // namespace ncclprobe::repro
