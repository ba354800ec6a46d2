#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/names.hpp"

// The IP network that NCCL bootstraps over.
namespace ncclprobe {

/// An interface, with its first address of one family.
struct Interface {
  std::string name;
  std::string address;
  int mtu = 0;
  bool running = true;  ///< It is up and has a carrier.

  [[nodiscard]] bool ipv6() const { return address.find(':') != std::string::npos; }
  /// Whether the address is loopback or link-local.
  [[nodiscard]] bool local() const;
};

/// Applies NCCL's grammar for NCCL_SOCKET_IFNAME and NCCL_IB_HCA: a list of prefixes, each with an optional ":PORT". A
/// leading ^ excludes them, and a leading = makes them whole names. Without a `port`, the entries' ports are ignored.
bool passesFilter(std::string_view name, std::string_view filter, std::optional<int> port = std::nullopt);

/// The interface that NCCL would bootstrap over, given NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Null if none matches.
/// An unknown version, 0, is taken for the latest.
const Interface* chooseInterface(const std::vector<Interface>& interfaces, const std::optional<std::string>& filter,
                                 const std::optional<std::string>& family, int ncclVersion = 0);

/// Where a host listens for the reachability test.
struct Endpoint {
  std::string address;
  int port = 0;
  uint64_t token = 0;  ///< What it answers, so that another host with the same address is not taken for it.
};

enum class Reach { Reached, Refused, NoAnswer, NoRoute, WrongHost };
NCCLPROBE_NAMES(Reach, "reached", "refused", "no answer", "no route", "another host answered");

/// What the reachability test asks of a host's worker.
struct ReachRequest {
  bool listen = false;            ///< Whether to accept connections on every interface from now on.
  std::vector<Endpoint> targets;  ///< Where to connect to.
};

struct ReachReply {
  std::vector<Interface> interfaces;
  std::vector<Endpoint> endpoints;  ///< If it was asked to listen, one for each interface.
  std::vector<Reach> reached;       ///< One for each target.
};

struct BlockedPath {
  std::string from;
  std::string to;
  Interface interface;  ///< The interface of `to` that was tried.
  int port = 0;
  Reach result = Reach::NoAnswer;
};

struct NetworkFacts {
  std::map<std::string, std::vector<Interface>> interfaces;  ///< By host, in the order in which NCCL sees them.
  size_t paths_tested = 0;                                   ///< Each direction counts as one path.
  std::vector<BlockedPath> blocked;
  std::vector<std::string> untested;  ///< The hosts whose worker died or froze, so that their paths were not tested.
  std::map<std::string, std::string> working;  ///< If paths are blocked, each host's interface that all others reached.
};

}  // namespace ncclprobe
