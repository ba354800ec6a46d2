#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "model/fabric.hpp"
#include "model/fabric_work.hpp"
#include "repro/stages/fabric/ports.hpp"

namespace ncclprobe::repro::rdma {

/// Gives each host's worker its request, by the host's first rank. One that dies or freezes has no reply.
using AskHosts = std::function<std::map<int, FabricReply>(const std::map<int, FabricRequest>&)>;

/// A place in Cluster::cards.
using CardId = size_t;

struct Card : ChosenPort {
  size_t host = 0;
  size_t place = 0;           ///< Among the ports that its worker was asked to open.
  bool usable = false;        ///< It is open, and has not been found at fault.
  bool spare = false;         ///< Its rail is of a slower kind than another, so NCCL may not use it.
  bool rail_guessed = false;  ///< Its host's cards are not laid out like the others'.
  bool went_down = false;
  CardResult result;
};

struct Host {
  std::vector<const RankFacts*> ranks;
  const HostFacts* facts = nullptr;
  std::vector<CardId> cards;  ///< Its active ports.
  bool silent = false;        ///< Its worker died or froze.
};

enum class Delivery { Untested, Arrived, Lost, LargeLost, Wrong };

/// A queue pair on each of two cards. Each writes to the other.
struct Connection {
  std::array<CardId, 2> ends{};
  std::optional<std::array<int, 2>> gid_indices;  ///< These three replace what NCCL would use.
  int mtu = 0;
  bool default_class = false;

  Delivery delivery = Delivery::Untested;
  FabricFaultKind loss = FabricFaultKind::Dead;  ///< If data was lost: Dead, Erring or Unrouted.
  double gbps = 0;                               ///< In the slower direction.
  std::string detail;                            ///< How it failed.

  [[nodiscard]] bool failed() const { return delivery > Delivery::Arrived; }
};
using Connections = std::vector<Connection>;

struct RoundOptions {
  uint64_t bytes = kFullWriteBytes;
  double seconds = 0;  ///< How long to repeat the large write, to time it.
  bool patient = false;
};

/// The cards of all hosts, and what has been found out about them so far.
class Cluster {
 public:
  /// It points into the evidence, whose hosts and ranks must stay as they are.
  Cluster(const Evidence& evidence, AskHosts ask);

  /// Opens the cards, and sorts those that open into rails.
  void open();
  /// Runs all the connections at once, and fills in how each went.
  void run(Connections& connections, const RoundOptions& options);
  /// Reads the ports' counters and events.
  void observe();

  /// Records a fault. Unless it is of a path, or lets traffic through, its cards take no further part.
  void blame(FabricFault fault, const std::vector<CardId>& culprits);
  /// The usable cards of a rail, in the order of their hosts.
  [[nodiscard]] std::vector<CardId> usableOn(int rail) const;
  [[nodiscard]] int railOf(CardId card) const { return cards[card].result.rail; }
  [[nodiscard]] int mtuOf(const Connection& connection) const;
  [[nodiscard]] FabricResult result() const;

  std::vector<Host> hosts;
  std::vector<Card> cards;
  int rails = 0;
  FabricResult found;  ///< All of the result but the cards.

 private:
  struct Plans;

  std::map<size_t, FabricReply> ask(std::map<size_t, FabricRequest>&& requests, FabricTask task);
  void create(const Connections& connections, const RoundOptions& options, Plans& plans);
  void connect(Connections& connections, const RoundOptions& options, Plans& plans);
  void noteRefusal(CardId card, const WorkError& error);

  AskHosts ask_;
  std::vector<std::vector<ChosenPort>> chosen_;  ///< By host.
  uint64_t seed_ = 0;
};

}  // namespace ncclprobe::repro::rdma
