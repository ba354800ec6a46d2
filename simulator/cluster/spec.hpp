#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/names.hpp"

namespace ncclprobe::simulator {

enum class Effect { Hang, Corrupt, Error, Crash, Slow, Freeze, Flap };
NCCLPROBE_NAMES(Effect, "hang", "corrupt", "error", "crash", "slow", "freeze", "flap");

inline bool losesData(Effect effect) { return effect == Effect::Hang || effect == Effect::Flap; }

enum class Transport { P2p, Shm, Ib, Socket, Nvls };
NCCLPROBE_NAMES(Transport, "p2p", "shm", "ib", "socket", "nvls");

enum class Protocol { Ll, Ll128, Simple };
NCCLPROBE_NAMES(Protocol, "ll", "ll128", "simple");

enum class Algorithm { Tree, Ring };
NCCLPROBE_NAMES(Algorithm, "tree", "ring");

enum class FaultStage { P2p, Fabric, Init, Collective };
NCCLPROBE_NAMES(FaultStage, "p2p", "fabric", "init", "collective");

/// An effect, and the conditions that must all hold. Ranks are numbered as at launch.
struct Fault {
  Effect effect = Effect::Hang;
  std::optional<Transport> transport;
  std::optional<Protocol> protocol;
  std::optional<Algorithm> algorithm;
  std::optional<FaultStage> stage;
  std::optional<int> rank;
  std::optional<int> host;
  std::optional<std::pair<int, int>> link;
  std::optional<int> version;
  uint64_t min_bytes = 0;
  int min_ranks = 0;
  double chance = 1;
  std::optional<int> nic;
  std::optional<std::pair<int, int>> path;  ///< Two hosts.
  std::optional<int> gid;
  std::optional<int> mtu;
  bool cross_rail = false;
  bool gpu_memory = false;

  [[nodiscard]] bool needsCards() const {
    return nic || gid || mtu || cross_rail || gpu_memory || effect == Effect::Flap || stage == FaultStage::Fabric;
  }
};

inline constexpr int kMostCards = 32;
inline constexpr int kCardMtu = 4096;
inline constexpr int kUsualGid = 3;

inline std::string cardName(int card) { return "mlx5_" + std::to_string(card); }

struct Spec {
  int cards = 0;  ///< On each host.
  bool roce = false;
  std::optional<std::pair<int, int>> miscabled;  ///< A host, and its card that is on the next card's rail.
  std::vector<int> hosts_without_memlock;
  std::optional<int> hosts;
  std::optional<std::string> machine;  ///< The folder of a recorded host.
  std::vector<int> ranks_without_gpu;
  bool peer_access = true;
  std::optional<double> p2p_gbps;  ///< These replace the usual rates of sound links.
  std::optional<double> ib_gbps;
  std::vector<Fault> faults;
};

/// Throws ErrorKind::Usage, naming the item at fault. With `ranks`, the spec must also fit a launch of that size.
Spec parseSpec(std::string_view text, std::optional<int> ranks = std::nullopt);

/// Gives 22707 for "2.27.7".
std::optional<int> parseVersion(std::string_view text);

}  // namespace ncclprobe::simulator
