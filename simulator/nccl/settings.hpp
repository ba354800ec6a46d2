#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/environment.hpp"
#include "model/call_types.hpp"
#include "simulator/cluster/faults.hpp"

// Reads NCCL's settings, which choose the transports, algorithms and protocols.
namespace ncclprobe::simulator {

/// How far apart two GPUs are, in NCCL's order.
enum class Distance { Loc, Nvl, Pix, Pxb, Phb, Sys };

/// The NCCL settings that decide how ranks connect. Ranks exchange them as plain bytes.
struct TransportSettings {
  Distance p2p_level = Distance::Sys;
  bool shm = true;
  Transport network = Transport::Socket;
  bool gdr = true;
  bool nvls = false;
  bool cumem = true;
  bool lazy = true;
  int64_t buffer_bytes = 4 << 20;
  Cards cards;
  int miscabled_card = -1;        ///< On this host.
  std::array<double, 5> rates{};  ///< The bytes per second of each Transport, from the spec.
};

/// Logs each setting that it finds. Throws if NCCL_NET names a network that the spec's cluster lacks.
TransportSettings readTransportSettings(const Environment& environment, const Spec& spec, int host = 0);

/// These read a variable as NCCL does, and log its `set by environment` line.
int64_t integerSetting(const Environment& environment, const std::string& key, int64_t otherwise);
std::optional<std::string> textSetting(const Environment& environment, const std::string& key);

/// Spells a function as NCCL's log does.
const char* ncclName(Function function);

/// A set of connections. Each is made apart from the others, when it is first needed.
enum class Graph { Tree, Ring, Nvls, Direct, Bootstrap };

struct Choice {
  Graph graph = Graph::Ring;
  Protocol protocol = Protocol::Simple;
};

/// Chooses a call's algorithm and protocol among those that NCCL_ALGO and NCCL_PROTO allow.
class Tuning {
 public:
  /// For each collective, one bit for each word of the setting.
  using Masks = std::array<unsigned, 5>;

  /// Throws on a word that NCCL does not know.
  explicit Tuning(const Environment& environment);

  /// Throws if the settings leave no choice.
  [[nodiscard]] Choice choose(Function function, uint64_t bytes, int hosts, bool nvls) const;

 private:
  Masks algorithms_;
  Masks protocols_;
};

}  // namespace ncclprobe::simulator
