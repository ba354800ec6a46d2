#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/names.hpp"

namespace ncclprobe {

enum class Severity { Error, Warning, Info };
NCCLPROBE_NAMES(Severity, "error", "warning", "info");

enum class Confidence { Proven, Likely, Suspect };
NCCLPROBE_NAMES(Confidence, "proven", "likely", "suspect");

enum class Scope { Gpu, Link, Host, Fabric, Config, Application };
NCCLPROBE_NAMES(Scope, "gpu", "link", "host", "fabric", "config", "application");

/// A link holds two launch ranks: the one that copies, and the one that owns the memory.
using Link = std::array<int, 2>;

/// One port of an RDMA card. What is unknown is empty, or 0.
struct Nic {
  std::string host;
  std::string device;
  int port = 0;

  auto operator<=>(const Nic&) const = default;
};

/// Why a symptom occurs. It is seldom as certain as the symptom.
struct Explanation {
  Confidence confidence = Confidence::Suspect;
  std::string text;
};

struct Finding {
  std::string id;
  Severity severity = Severity::Error;
  Confidence confidence = Confidence::Likely;
  std::optional<Scope> scope;
  std::string title;
  std::optional<Explanation> cause;
  std::string fix;
  std::vector<std::string> evidence;
  std::vector<int> ranks;  ///< Ranks, hosts and links name the culprits, not those who waited.
  std::vector<std::string> hosts;
  std::vector<Link> links;
  std::vector<Nic> nics;           ///< The cards at fault.
  std::vector<std::string> nodes;  ///< The nodes under `hosts`, where those are pods.
  std::string caveat;              ///< What stays wrong, whatever the workaround.
  std::string explains;            ///< The id of the symptom that this is a cause of.
  std::string settle;              ///< A command that would settle a suspicion.
  bool untested = false;           ///< It kept the tests from running, and is no fault of the system under test.
  std::string source;              ///< The saved report that it comes from, if several were read. It is not saved.
};

}  // namespace ncclprobe
