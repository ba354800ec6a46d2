#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/finding.hpp"
#include "model/stage.hpp"
#include "model/trial.hpp"

// What raw RDMA between the hosts showed. A card is one port of an adapter, and a rail is the cards that have the same
// place on their hosts.
namespace ncclprobe {

/// Up to this many hosts, every two of them are tested.
inline constexpr size_t kAllHostPairsUpTo = 64;

struct CardResult {
  Nic nic;
  int rail = 0;
  double gbits = 0;  ///< The port's rate.
  int mtu = 0;
  std::optional<int> gid_index;  ///< RoCE only.
  Outcome outcome = Outcome::NotApplicable;
  int partners = 0;                          ///< The cards that it exchanged correct data with.
  double gbps = 0;                           ///< With its best partner, each way; 0 if it was not timed.
  std::optional<bool> gpu_memory;            ///< Whether it could use a GPU's memory.
  std::map<std::string, uint64_t> counters;  ///< Those that grew during the test, and by how much.
  std::vector<std::string> events;
  std::string note;  ///< Why it was not tested.
};

enum class FabricFaultKind {
  Dead,
  FailsUnderLoad,  ///< It loses only writes that are far larger than a packet.
  Erring,          ///< Its writes end with an error of a card's own, and not for want of an answer.
  Unrouted,        ///< Its queue pairs cannot be connected, so it sent nothing.
  Corrupting,
  Flapping,
  Miscabled,
  LosesLargePackets,
  WrongGid,
  WrongClass,  ///< It fails only with the user's partition, service level or traffic class.
  LockedMemory,
  Unusable,   ///< It opens, but gives no queue pair.
  NoDevices,  ///< None of its host's cards opens.
  GpuMemory,
  Slow,
  Noisy,      ///< Its error counters grew.
  Transient,  ///< It failed once, and passed every retry.
};
NCCLPROBE_NAMES(FabricFaultKind, "dead", "fails-under-load", "erring", "unrouted", "corrupting", "flapping",
                "miscabled", "loses-large-packets", "wrong-gid", "wrong-class", "locked-memory", "unusable",
                "no-devices", "gpu-memory", "slow", "noisy", "transient");

enum class Extent {
  Card,  ///< One card. Its partners work with others.
  Path,  ///< Two cards, each of which works with others.
  Rail,  ///< All cards of a rail. If there are two, either may be at fault.
};
NCCLPROBE_NAMES(Extent, "card", "path", "rail");

struct FabricFault {
  FabricFaultKind kind = FabricFaultKind::Dead;
  Extent extent = Extent::Card;
  std::vector<Nic> nics;
  Confidence confidence = Confidence::Proven;
  int partners = 0;      ///< With how many cards it showed.
  int witnesses = 0;     ///< How many of those work with other cards.
  std::string detail;    ///< What was seen, in words.
  bool spare = false;    ///< NCCL may well do without these cards, or without this use of them.
  int working_mtu = 0;   ///< The largest MTU that passed, or 0.
  int working_gid = -1;  ///< The GID index of the first card that passed, if one did.
};

struct FabricResult {
  static constexpr Stage kStage = Stage::Fabric;

  std::vector<CardResult> cards;
  std::vector<FabricFault> faults;
  size_t faults_left_out = 0;             ///< Further bad paths, beyond those that are listed.
  size_t host_pairs = 0;                  ///< The pairs of hosts between which writes were tried.
  bool rails_apart = false;               ///< Some rails do not reach each other.
  bool one_machine = false;               ///< The hosts share a kernel, so their speed means little.
  std::vector<std::string> silent_hosts;  ///< Their workers died or froze.
  std::string not_tested;                 ///< Why no card was tested, if none was.
  size_t host_pairs_by_nccl = 0;          ///< In that case, the pairs that passed an exchange over NCCL.
};

/// Whether data did not get through, as opposed to getting through badly or after a retry.
inline bool stopsTraffic(const FabricFault& fault) { return fault.kind < FabricFaultKind::Slow; }

/// The outcome of the stage. Spare cards have no part in it.
Outcome outcomeOf(const FabricResult& result);

inline size_t pairsAmong(size_t hosts) { return hosts * (hosts - 1) / 2; }

}  // namespace ncclprobe
