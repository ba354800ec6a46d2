#pragma once

#include <functional>
#include <optional>

#include "diagnosis/detector.hpp"

// What the detectors about hosts share.
namespace ncclprobe::diagnosis {

/// A host and its ranks under test, of which there is at least one.
struct TestedHost {
  const HostFacts& host;  ///< This is empty if the host was not read.
  std::vector<const RankFacts*> ranks;
  bool alone = true;         ///< No other host takes part.
  bool rdma_in_use = false;  ///< NCCL's log shows a network other than sockets between the job's hosts.

  [[nodiscard]] const std::string& name() const { return ranks.front()->host; }
  /// Lists the distinct GPUs of its ranks that NVML described.
  [[nodiscard]] std::vector<const GpuFacts*> testedGpus() const;
  [[nodiscard]] std::vector<int> ranksOn(const std::string& pci) const;
};

std::vector<TestedHost> testedHosts(const Evidence& evidence);

using MaybeCandidate = std::optional<Candidate>;

/// Makes one finding for the hosts of each severity and confidence, the gravest first. Its title gains " on HOSTS".
Candidates onEachHost(const Evidence& evidence, const std::function<MaybeCandidate(const TestedHost&)>& check);

/// Whether the user's own set-up ran, or failed, over this transport.
bool baselineUses(const Evidence& evidence, std::string_view transport);

/// Makes a finding a cause of the failure that was seen. A proven one leads its symptom.
Candidate blamed(Candidate finding, const Evidence& evidence, Confidence confidence,
                 const std::optional<std::string>& quote = {});

/// Does the same, but if another cause is proven, the finding stays the note or the warning that it was.
Candidate blamedUnlessExplained(Candidate finding, const Evidence& evidence, Confidence confidence,
                                const std::optional<std::string>& quote = {});

/// Names the board, the BIOS and the bridges above these devices.
std::string describeForVendor(const HostFacts& host, const std::vector<std::string>& addresses);

/// "GPU 3" or "GPUs 0-2,5"
std::string describeGpus(const std::vector<int>& indices);

/// "InfiniBand", "RoCE" or "EFA"
std::string_view linkLayerOf(const IbPort& port);

/// Lists the RDMA ports, active or not, that NCCL_IB_HCA leaves to any rank. A single host has none, and neither has a
/// user who turned them off, unless NCCL's log shows that it used them all the same.
std::vector<const IbPort*> portsAllowed(const TestedHost& tested);
std::vector<const IbPort*> activePorts(const TestedHost& tested);

/// Returns the recurring failure, if its data went or was about to go over InfiniBand or RoCE.
const Trial* failureOverRdma(const Evidence& evidence);

/// What sends the traffic between some PCI devices up to the CPU.
struct Obstacles {
  std::vector<std::string> translated;   ///< Devices behind the IOMMU.
  std::string iommu;                     ///< Their group's type.
  std::vector<std::string> redirecting;  ///< Bridges with ACS on.
  bool acs_unknown = false;

  [[nodiscard]] bool found() const { return !translated.empty() || !redirecting.empty(); }
  [[nodiscard]] std::string title() const;
  [[nodiscard]] std::vector<std::string> evidence(const HostFacts& host) const;
};

Obstacles obstaclesAbove(const HostFacts& host, const std::vector<std::string>& addresses);

/// Returns the finding about peer traffic that ACS or the IOMMU could explain, if there is one.
MaybeCandidate peerSymptom(const Evidence& evidence);
/// Gives the repair for the failed peer copies within a culprit of one host, or nothing if NCCL uses none such.
std::string peerCopyRepair(const Evidence& evidence, const Culprit& culprit);

/// Lists the distinct GPUs of the host's ranks that are in its PCI tree.
std::vector<std::string> gpuAddresses(const TestedHost& tested);

}  // namespace ncclprobe::diagnosis
