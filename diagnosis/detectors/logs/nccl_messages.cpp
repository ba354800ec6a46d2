// The causes that a message of NCCL shows.
#include "diagnosis/detectors/logs/completions.hpp"
#include "diagnosis/detectors/logs/messages.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

Values settingOf(const LogFacts& logs, const std::string& variable) {
  const auto setting = logs.settings.find(variable);
  return setting == logs.settings.end() ? Values{} : setting->second;
}

Values interfaceFilters(const LogFacts& logs) { return settingOf(logs, "NCCL_SOCKET_IFNAME"); }
Values graphFiles(const LogFacts& logs) { return settingOf(logs, "NCCL_GRAPH_FILE"); }
Values topologyFiles(const LogFacts& logs) { return settingOf(logs, "NCCL_TOPO_FILE"); }

bool readTopologyFile(const LogFacts& logs) {
  return !topologyFiles(logs).empty() && !has(logs, "topology-file-unread");
}
bool readOnlyGraphFile(const LogFacts& logs) { return !graphFiles(logs).empty() && !readTopologyFile(logs); }

/// Frameworks abort their communicators after a failure, and other threads may then still use them.
bool nothingAbortedIt(const LogFacts& logs) {
  return earliest(logs, {"communicator-gone", "timeout", "fallout", "failure"}) == find(logs, "communicator-gone");
}

}  // namespace

// NOLINTNEXTLINE(readability-function-size): it is one table.
std::vector<Message> ncclMessages() {
  using enum Confidence;
  using enum Blames;
  // clang-format off
  return {
      {"duplicate-gpu", {"duplicate-gpu"}, Proven, Host, "two ranks use the same GPU"},
      {.cause = "nccl-version-differs", .signs = {"version-mismatch"}, .confidence = Proven, .whom = Nobody,
       .title = "ranks load different NCCL versions", .quotes = valuesOf<Trait::NcclVersion>},
      {.cause = "nccl-misuse", .signs = {"rank-numbering"}, .confidence = Proven, .whom = Nobody,
       .title = "ranks disagree on how many there are, or two have the same rank", .in_probe = false},
      {.cause = "nccl-misuse", .signs = {"unpolled"}, .confidence = Proven, .whom = Rank,
       .title = "a non-blocking communicator was used before its last call ended", .in_probe = false},
      {.cause = "socket-interface", .signs = {"no-interface"}, .confidence = Proven, .whom = Rank,
       .title = "no network interface matches NCCL_SOCKET_IFNAME", .quotes = interfaceFilters},
      {"bad-setting", {"bad-setting"}, Likely, Nobody, "NCCL cannot use a setting, most often NCCL_ALGO or NCCL_PROTO"},
      {"bad-setting", {"network-missing"}, Likely, Host, "the network that NCCL_NET names is not available"},
      {"bad-setting", {"ib-mixed-ports"}, Likely, Nobody,
       "InfiniBand and RoCE ports are mixed; choose one kind with NCCL_IB_HCA"},
      {.cause = "network-differs", .signs = {"network-type"}, .confidence = Likely, .whom = Nobody,
       .title = "some ranks use sockets and others InfiniBand", .quotes = valuesOf<Trait::Network>},
      {"shm-too-small", {"shm-full"}, Proven, Host, "/dev/shm is too small for NCCL"},
      {"open-files", {"open-files"}, Proven, Host, "NCCL reached the limit on open files"},
      {"locked-memory", {"ib-register"}, Likely, Host, "InfiniBand cannot pin memory: the memlock limit is too low",
       [](const LogFacts& logs) { return has(logs, "pin-refused"); }},
      {"gpu-out-of-memory", {"out-of-memory"}, Likely, Rank, "a GPU ran out of memory"},
      {"fabric-manager", {"nvls-bind"}, Likely, Host,
       "NVLS cannot bind its memory: Fabric Manager or an NVSwitch has faulted"},
      {"imex-channel", {"imex"}, Likely, Host, "multi-node NVLink is present, but its IMEX channel does not work"},
      {.cause = "ib-link", .signs = {"ib-port-down"}, .confidence = Likely, .whom = Host,
       .title = "an InfiniBand or RoCE link went down", .fatal_after = effectsOfLostLink()},
      {"nic-broken", {"ib-card-fatal"}, Likely, Host, "a network card reports a fatal error"},
      {"acs-iommu-nic", {"ib-protection"}, Likely, Nobody,
       "the network card may be unable to reach GPU memory: ACS or the IOMMU blocks GPUDirect RDMA",
       nicWasUsedDirectly},
      {"roce-gid", {"gid-unreadable"}, Likely, Host, "NCCL cannot read the GID table to choose an index"},
      {"nic-count-differs", {"nic-count"}, Likely, Nobody, "ranks see different numbers of network cards"},
      {"nic-merge", {"nic-merge"}, Likely, Nobody, "NCCL cannot merge the network cards into one device"},
      {"gdrcopy-failed", {"gdrcopy"}, Likely, Host, "GDRCopy refuses a call from NCCL"},
      {"host-limit", {"malloc-failed"}, Likely, Host, "NCCL cannot allocate host memory"},
      {"host-limit", {"thread-refused"}, Likely, Host, "NCCL cannot start a thread"},
      // Settings, versions and the topology
      {"bad-setting", {"bad-value"}, Likely, Nobody, "NCCL refuses a setting or a communicator's configuration"},
      {"settings-differ", {"config-differs"}, Likely, Nobody, "ranks configure one communicator differently"},
      {"nccl-build-differs", {"built-for-other-nccl"}, Likely, Nobody, "the program was built for another NCCL"},
      {"nccl-build-differs", {"plugin-unfit"}, Likely, Nobody, "a network plugin does not fit this NCCL"},
      {"nccl-too-old", {"kernel-too-large"}, Likely, Host,
       "this NCCL's kernels need more shared memory than the GPU has: it may be older than the GPU"},
      {"graph-file", {"graph-file"}, Likely, Nobody, "NCCL_GRAPH_FILE does not fit this job", nullptr, graphFiles},
      {"graph-file", {"xml-syntax"}, Likely, Nobody, "NCCL cannot parse NCCL_GRAPH_FILE", readOnlyGraphFile,
       graphFiles},
      {"topology-file", {"xml-syntax"}, Likely, Nobody, "NCCL cannot parse its topology or graph file",
       [](const LogFacts& logs) { return !readOnlyGraphFile(logs); }, topologyFiles},
      {"topology-file", {"topology"}, Likely, Nobody,
       "topology detection fails: NCCL_TOPO_FILE may not fit this host or this NCCL", readTopologyFile, topologyFiles},
      {"topology-detection", {"topology"}, Likely, Host, "NCCL cannot work out the host's topology",
       [](const LogFacts& logs) { return !readTopologyFile(logs); }},
      {"topology-detection", {"topology-too-large"}, Likely, Host,
       "the topology has more devices than this NCCL has room for"},
      // The program's calls
      {"feature-missing", {"feature-missing"}, Likely, Nobody,
       "the program asks for an NCCL feature that is not available"},
      {.cause = "bad-argument", .signs = {"buffer-elsewhere"}, .confidence = Likely, .whom = Rank,
       .title = "a buffer is not on the GPU of its communicator", .in_probe = false},
      {.cause = "bad-argument", .signs = {"bad-argument"}, .confidence = Likely, .whom = Rank,
       .title = "NCCL refuses an argument of a call", .in_probe = false},
      {.cause = "bad-argument", .signs = {"windows-differ"}, .confidence = Likely, .whom = Nobody,
       .title = "ranks pass symmetric buffers that do not match", .in_probe = false},
      {.cause = "call-order", .signs = {"communicator-gone"}, .confidence = Likely, .whom = Rank,
       .title = "a communicator was used after it was destroyed or revoked", .when = nothingAbortedIt,
       .in_probe = false},
      {.cause = "call-order", .signs = {"bad-group", "bad-capture"}, .confidence = Likely, .whom = Rank,
       .title = "the calls of a group or a graph capture do not go together", .in_probe = false},
      {.cause = "call-order", .signs = {"bad-suspend"}, .confidence = Likely, .whom = Rank,
       .title = "a communicator cannot be suspended or resumed in its present state", .in_probe = false},
  };
  // clang-format on
}

}  // namespace ncclprobe::diagnosis::logs
