#pragma once

#include "model/evidence.hpp"
#include "model/fabric.hpp"

// What the fabric stage's faults mean for this run.
namespace ncclprobe::diagnosis {

/// Whether NCCL's log shows that it uses another network than the one which the stage tested.
bool ncclAvoidsRdma(const Evidence& evidence);
/// Whether NCCL failed between hosts that it joins by InfiniBand or RoCE.
bool failedOverRdma(const Trial& failure);

Severity severityOf(const Evidence& evidence, const FabricFault& fault);
/// Lists the faults that are errors.
std::vector<FabricFault> fabricErrors(const Evidence& evidence);
/// Whether raw writes were lost for good where NCCL will probably write too. A stall is then no mere retry.
bool fabricPredictsHang(const Evidence& evidence);

/// Gives the one card of this host that its own NCCL warned of in these trials, if there is just one.
std::optional<Nic> cardInWarnings(const Evidence& evidence, const std::vector<Trial>& trials, const std::string& host);

/// The distinct hosts of these cards, in order.
std::vector<std::string> hostsOfCards(const std::vector<Nic>& nics);

}  // namespace ncclprobe::diagnosis
