// Where a log fits several causes, each is a suspect.
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/calls/job.hpp"
#include "diagnosis/detectors/logs/completions.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using Condition = bool (*)(const LogFacts&);

/// The kind of stall that makes a cause a suspect. With none, the row's signs do.
enum class Stalls { No, InInit, InCollective };

struct Suspicion {
  CauseId cause;
  Odds odds;
  const char* title;
  Signs signs;
  Stalls stalls = Stalls::No;
  Condition when = nullptr;
  Condition high_when = nullptr;  ///< These two override the odds.
  Condition low_when = nullptr;
  Values (*quotes)(const LogFacts&) = nullptr;
  std::optional<CauseId> explains;
  Yields yields = Yields::ToAnyFault;
  bool blames_calls = false;  ///< It is ruled out where the job's calls are known to be right.
  const char* fix = "";       ///< A stall alone is no reason for the cause's own fix, if that changes the machine.
};

/// Lost peer copies stop the first collective on one host. Something in the log must point to P2P, too.
bool p2pMayBeLost(const LogFacts& logs) {
  if (movedData(logs) || spansHosts(logs) || anyValueHas(logs, Trait::Transport, "NET/")) return false;
  const auto disabled = logs.settings.find("NCCL_P2P_DISABLE");
  if (disabled != logs.settings.end() && disabled->second.contains("1")) return false;
  if (!logs.values(Trait::Transport).empty()) return logs.values(Trait::Transport).contains("P2P");
  return hasAny(logs, {"test-started", "peer-test-started", "acs-on"}) || hasGeForce(logs);
}

/// An init that ends in a warning has failed, and on one host no network is to blame for that.
bool initMayWait(const LogFacts& logs) { return spansHosts(logs) || !has(logs, "unknown-warning"); }

Values lineOf(const LogFacts& logs, Sign sign) { return has(logs, sign) ? Values{{"", *find(logs, sign)}} : Values{}; }
Values acsLine(const LogFacts& logs) { return lineOf(logs, "acs-on"); }

Values firstErrorLine(const LogFacts& logs) {
  const Sighting* error = firstError(logs);
  return error == nullptr ? Values{} : Values{{"", *error}};
}

Values p2pLine(const LogFacts& logs) {
  const auto p2p = logs.values(Trait::Transport).find("P2P");
  return p2p == logs.values(Trait::Transport).end() ? Values{} : Values{*p2p};
}

Values mixedHardware(const LogFacts& logs) {
  if (has(logs, "mixed-cpus")) return lineOf(logs, "mixed-cpus");
  for (Trait trait : {Trait::GpuModel, Trait::GpuArch, Trait::CpuVendor}) {
    if (logs.values(trait).size() > 1) return logs.values(trait);
  }
  return {};
}

bool hardwareIsMixed(const LogFacts& logs) { return !mixedHardware(logs).empty(); }
bool hasDriver545(const LogFacts& logs) { return anyValueHas(logs, Trait::Driver, "545."); }

bool allHaveOneVersion(const LogFacts& logs) {
  const Values& versions = logs.values(Trait::NcclVersion);
  return versions.size() == 1 && versions.begin()->second.count > 1;
}

bool mayUseCumemHost(const LogFacts& logs) {
  const int version = versionOf(logs, Trait::NcclVersion);
  return version == 0 || version >= 22300;
}

/// Among suspects with equal odds for one symptom, the likelier stands first.
// NOLINTNEXTLINE(readability-function-size): it is one table.
const std::vector<Suspicion>& suspicions() {
  using enum Odds;
  using enum Stalls;
  using L = const LogFacts&;
  constexpr auto kMixed = "with mixed hardware, ranks may choose different algorithms";
  constexpr auto kAbsent = "a rank may be busy elsewhere, or never have started";
  constexpr auto kCalls = "the ranks may have made different calls";
  constexpr auto kAcs = "ACS or the IOMMU may be in the way of peer traffic";
  constexpr auto kGeForce = "the driver may offer P2P that these GeForce cards do not have";
  constexpr auto kNic = "ACS or the IOMMU may block traffic between a GPU and a network card";
  constexpr auto kInterface = "NCCL may have chosen an interface that its peers cannot reach";
  constexpr auto kFirewall = "a firewall or a missing route may block NCCL's connections";
  constexpr auto kTestP2p =
      "a hang alone does not show this, so leave the BIOS and the driver alone until ncclprobe has verified the peer "
      "copies; meanwhile, see whether the job runs with NCCL_P2P_DISABLE=1";
  constexpr auto kTestGdr =
      "a hang alone does not show this, so leave the BIOS alone until ncclprobe has tested the network cards; "
      "meanwhile, see whether the job runs with NCCL_NET_GDR_LEVEL=LOC";
  // clang-format off
  static const std::vector<Suspicion> kSuspicions{
      // The job stalls in a collective.
      {.cause = "hardware-differs", .odds = Low, .title = kMixed, .stalls = InCollective, .when = hardwareIsMixed,
       .high_when = [](L logs) { return has(logs, "test-row") || spansHosts(logs); }, .quotes = mixedHardware,
       .explains = "data-corrupt"_cause},
      {.cause = "rank-absent", .odds = Low, .title = kAbsent, .stalls = InCollective, .blames_calls = true},
      {.cause = "collective-mismatch", .odds = Low, .title = kCalls, .stalls = InCollective, .blames_calls = true},
      {"ib-transport-broken", Low, "the fabric may lose traffic", {}, InCollective,
       [](L logs) { return anyValueHas(logs, Trait::Network, "IB") && spansHosts(logs); }},
      {.cause = "p2p-broken", .odds = High, .title = "the job may hang because peer copies do not arrive",
       .stalls = InCollective, .when = p2pMayBeLost, .quotes = p2pLine, .fix = kTestP2p},
      {.cause = "acs-iommu", .odds = Fair, .title = kAcs, .stalls = InCollective, .when = p2pMayBeLost,
       .quotes = acsLine, .explains = "p2p-broken"_cause, .fix = kTestP2p},
      {.cause = "p2p-driver", .odds = Fair, .title = kGeForce, .stalls = InCollective,
       .when = [](L logs) { return hasGeForce(logs) && p2pMayBeLost(logs); }, .high_when = hasDriver545,
       .explains = "p2p-broken"_cause, .fix = kTestP2p},
      {.cause = "acs-iommu-nic", .odds = High, .title = kNic, .stalls = InCollective,
       .when = [](L logs) { return has(logs, "acs-on") && nicWasUsedDirectly(logs) && !movedData(logs); },
       .quotes = acsLine, .fix = kTestGdr},
      // The job stalls in init.
      {"firewall", Fair, kFirewall, {}, InInit, initMayWait},
      {.cause = "rank-absent", .odds = Fair, .title = kAbsent, .stalls = InInit, .when = initMayWait,
       .high_when = [](L logs) { return has(logs, "store-timeout"); }, .blames_calls = true},
      {.cause = "socket-interface", .odds = High, .title = kInterface, .stalls = InInit, .when = initMayWait,
       .quotes = valuesOf<Trait::Interface>},
      // Data is wrong. Wrong peer copies are a proven fault, which their suspects explain.
      {.cause = "acs-iommu", .odds = Fair, .title = kAcs, .signs = {"peer-data-wrong"}, .quotes = acsLine,
       .explains = "p2p-broken"_cause, .yields = Yields::Never},
      {.cause = "p2p-driver", .odds = Fair, .title = kGeForce, .signs = {"peer-data-wrong"}, .when = hasGeForce,
       .high_when = hasDriver545, .explains = "p2p-broken"_cause, .yields = Yields::Never},
      {.cause = "hardware-differs", .odds = High, .title = kMixed, .signs = {"wrong-results"}, .when = hardwareIsMixed,
       .quotes = mixedHardware, .explains = "data-corrupt"_cause},
      {.cause = "ll128", .odds = Fair, .title = "the LL128 protocol may give wrong data here",
       .signs = {"wrong-results"}, .explains = "data-corrupt"_cause},
      // CUDA fails, or the ranks misread each other.
      {.cause = "nccl-too-old", .odds = High, .title = "CUDA fails, and this NCCL may be older than the GPU",
       .signs = {"illegal-access", "unknown-warning", "p2p-cuda", "launch-refused"},
       .when = [](L logs) { return ncclMayBeTooOld(logs) || has(logs, "kernel-trimmed"); },
       .quotes = valuesOf<Trait::NcclVersion>},
      {"p2p-transport-broken", Fair, "CUDA refuses NCCL's P2P connection; try NCCL_P2P_DISABLE=1",
       {"peer-refused", "p2p-cuda"}},
      {"nccl-version-differs", Fair, "ranks cannot parse each other's messages, so their NCCL versions may differ",
       {"bad-address-family", "bootstrap-truncated"}},
      {"settings-differ", Fair, "a setting such as NCCL_CUMEM_ENABLE may differ between ranks", {"p2p-cuda"}},
      {"settings-differ", Fair, "NCCL's settings may differ between ranks", {"bootstrap-truncated", "no-transport"}},
      {.cause = "nccl-regression", .odds = Low, .title = "this NCCL release may be at fault; try another",
       .signs = {"bootstrap-truncated"}, .high_when = allHaveOneVersion},
      // A transport within a host fails.
      {"cumem-host", Low, "host memory for NCCL fails, perhaps because cuMem cannot allocate it here",
       {"shm-cuda", "shm-attach", "host-memory"}, No, mayUseCumemHost,
       [](L logs) { return hasAny(logs, {"shm-cuda", "cumem-host-off", "shm-size-zero"}); }},
      {"shm-too-small", Fair, "NCCL cannot create a file in /dev/shm, which may be too small", {"shm-create"}},
      {"shm-transport-broken", Fair, "ranks cannot share memory: they may not share /dev/shm, or its files get deleted",
       {"shm-attach", "shm-cuda", "shm-create"}},
      {"fabric-manager", High, "NVLS fails, perhaps because Fabric Manager was restarted or has faulted",
       {"nvls-cuda"}},
      {"nvls-broken", Fair, "NCCL fails in NVLS; try NCCL_NVLS_ENABLE=0", {"nvls-cuda"}},
      {"driver-unusable", Fair, "NVML cannot query a GPU; see whether nvidia-smi works there", {"nvml-query"}},
      {"gpu-hardware", Low, "the driver logged an Xid, which a program's bug or the hardware can cause", {"xid-other"}},
      {.cause = "gpu-hardware", .odds = Low,
       .title = "the driver logged a non-fatal NVLink error",
       .signs = {"xid-nonfatal"}, .when = showsFailure, .quotes = firstErrorLine},
      // Without a bridge, all links of a PCIe card are inactive, so that counts only beside a failure.
      {"gpu-hardware", Low, "all NVLinks are inactive", {"links-inactive"}, No, troubled},
      // A connection fails.
      {.cause = "socket-interface", .odds = Fair, .title = kInterface,
       .signs = {"connect-refused", "connect-blocked", "bad-address-family"},
       .high_when = [](L logs) { return has(logs, "connect-to-local-address"); }, .quotes = valuesOf<Trait::Interface>},
      {"firewall", High, kFirewall, {"connect-blocked"}},
      {"firewall", Low, kFirewall, {"connect-refused"}},
      {.cause = "collective-mismatch", .odds = Low, .title = kCalls, .signs = {"fallout"},
       .when = [](L logs) { return firstFault(logs) == nullptr && !logs.watchdogs.empty() && !stallOf(logs); },
       .blames_calls = true},
      // RDMA fails.
      {.cause = "roce-gid", .odds = Fair, .title = "RDMA does not reach the peer; on RoCE, the GID index may be wrong",
       .signs = {"ib-retries", "ib-modify-qp"}, .when = mayBeRoce,
       .high_when = [](L logs) { return has(logs, "link-local-gid") && has(logs, "roce"); }, .low_when = movedData},
      {"ib-link", Fair, "an InfiniBand or RoCE link may be down or flapping", {"ib-retries", "ib-other"}, No,
       [](L logs) { return !has(logs, "ib-retries") || unansweredPaths(logs).empty(); }},
      {"roce-rail", Fair, "RDMA does not reach the peer; there may be no route between RoCE rails",
       {"ib-modify-qp", "ib-retries"}, No, mayBeRoce, [](L logs) { return has(logs, "ib-modify-qp-timeout"); }},
      {"mtu-differs", Fair, "RDMA requests are rejected, as they are when the MTU differs", {"ib-access"}},
      {"acs-iommu-nic", Fair, kNic, {"ib-protection"}},
      {"locked-memory", Fair, "memory cannot be pinned; the memlock limit may be too low",
       {"ib-register", "host-memory"}},
      {"gdr-missing", Fair, "registering GPU memory for RDMA may fail: check nvidia-peermem or DMA-BUF",
       {"ib-register"}},
      {"ib-transport-broken", Low, "NCCL fails over InfiniBand or RoCE",
       {"ib-retries", "ib-modify-qp", "ib-other", "ib-access", "ib-protection", "ib-register"}},
  };
  // clang-format on
  return kSuspicions;
}

Candidates suspectOf(const Suspicion& row, const Evidence& evidence) {
  if (!evidence.logs || evidence.plan) return {};
  const LogFacts& logs = *evidence.logs;
  const auto holds = [&](Condition condition) { return condition != nullptr && condition(logs); };
  if (row.when != nullptr && !row.when(logs)) return {};
  const Odds odds = holds(row.high_when) ? Odds::High : holds(row.low_when) ? Odds::Low : row.odds;
  Candidates found = suspect(logs, row.signs, odds, row.title);
  if (const auto stall = row.stalls == Stalls::No ? std::nullopt : stallOf(logs)) {
    if (stall->in_init == (row.stalls == Stalls::InInit)) found = suspectForStall(logs, *stall, odds, row.title);
  }
  if (found.empty()) return {};
  // A test program makes the right calls. So does a job whose records show all ranks in the same call.
  if (row.blames_calls && (hasAny(logs, {"test-started", "peer-test-started"}) || calls::allRanksArrived(evidence)))
    return {};
  Candidate& candidate = found.front();
  candidate.place = 1 + static_cast<int>(&row - suspicions().data());
  candidate.explains = row.explains;
  candidate.yields = row.yields;
  candidate.fix = row.fix;
  addEnds(candidate, logs, row.signs);
  return row.quotes == nullptr ? found : quoting(found, row.quotes(logs));
}

/// Where nothing points to a part, the hang itself leads, with the way to find out more.
Candidates hangWithoutLead(const LogFacts& logs) {
  const auto stall = stallOf(logs);
  if (stall && stall->shown_by == find(logs, "test-header")) {
    Candidates found = suspectForStall(logs, *stall, Odds::High, "the test may hang in NCCL's init");
    found.front().fix = "run it again with NCCL_DEBUG=INFO to see how far each rank gets";
    found.front().place = 0;
    return yielding(found, Yields::ToAnyFault);
  }
  if (!stall || stall->in_init || p2pMayBeLost(logs)) return {};
  Candidates found = suspectForStall(logs, *stall, Odds::Fair,
                                     "the job may hang in a collective, and the log does not show what holds it up");
  Candidate& candidate = found.front();
  if (has(logs, "timeout"))
    candidate.title = "a collective does not finish, and the log does not show what holds it up";
  candidate.fix = "find the rank or the link that the others wait for before you change anything";
  if (!hasAny(logs, {"test-started", "peer-test-started"})) {
    candidate.fix += ": record each rank's calls, or take stacks (py-spy dump) while it hangs";
    candidate.settle = kWatchJob;
  }
  return yielding(found, Yields::ToAnyFault);
}

}  // namespace
}  // namespace logs

Detectors suspectDetectors() {
  Detectors detectors{logs::inAnalysis("nccl-hang", logs::hangWithoutLead)};
  for (const logs::Suspicion& row : logs::suspicions())
    detectors.push_back({row.cause, [&row](const Evidence& evidence) { return logs::suspectOf(row, evidence); }});
  return detectors;
}

}  // namespace ncclprobe::diagnosis
