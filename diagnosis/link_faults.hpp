#pragma once

#include <string>
#include <vector>

#include "model/evidence.hpp"

// What the bad links of the p2p stage have in common, and whether NCCL would use them.
namespace ncclprobe::diagnosis {

enum class LinkUse {
  Used,
  Unknown,       ///< The host does not show how far apart the GPUs are.
  MaybeAvoided,  ///< The same, and the user has set NCCL_P2P_LEVEL to keep NCCL off far links.
  Avoided,
};

/// Links of one host that are bad in one way, and the simplest account of them.
struct LinkFault {
  std::string host;
  Outcome kind = Outcome::Corrupt;
  std::vector<const LinkResult*> links;
  size_t tested = 0;  ///< How many of the host's links have a result.
  Scope scope = Scope::Link;
  std::vector<int> ranks;       ///< With Scope::Gpu: these fail with several partners that pass without them.
  std::string where;            ///< "from rank 2", "between ranks 0-3 and ranks 4-7"
  bool proven = true;           ///< False for a hang or an error that was seen only once, or after too short a wait.
  LinkUse use = LinkUse::Used;  ///< Of the link that NCCL is most likely to use.
  bool only_nvlink = false;
  bool isolated = false;  ///< They are few, and other links of the same length pass.

  /// Whether a job may suffer from it, as far as NCCL's choice of links goes.
  [[nodiscard]] bool affectsNccl() const;
};

/// Every bad link is in exactly one of these. They point into the evidence.
std::vector<LinkFault> linkFaults(const Evidence& evidence);

/// Whether a raw copy failed on a link that NCCL may use.
bool usedCopyFailed(const Evidence& evidence);
/// Whether a raw copy delivered wrong data on such a link, in a run where NCCL used P2P.
bool usedCopyWasWrong(const Evidence& evidence);
/// Whether the incident is no more than the failure of links, which the links' own results describe.
bool isAboutLinks(const Evidence& evidence, const Incident& incident);
/// Whether NCCL's failure went away with less P2P, or none.
bool curedByLessP2p(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
