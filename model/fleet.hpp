#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/report.hpp"

// Many reports as one table of hosts. Times are UTC, as in ISO 8601, and rates are in GB/s.
namespace ncclprobe {

enum class RateKind { PeerCopy, Card, Allreduce };
NCCLPROBE_NAMES(RateKind, "peer_copy", "card", "allreduce");

/// Holds one value for each RateKind.
template <typename Value>
struct ByRateKind {
  std::array<std::optional<Value>, 3> values;

  auto& operator[](RateKind kind) { return values.at(static_cast<size_t>(kind)); }
  const auto& operator[](RateKind kind) const { return values.at(static_cast<size_t>(kind)); }
};

/// What made a report. A job is one that was watched or attached to.
enum class RunKind { Probe, Replay, Job, Bisect, Logs };
NCCLPROBE_NAMES(RunKind, "probe", "replay", "job", "bisect", "logs");

/// How a rate compares with those of similar hosts, from the least worrying to the most.
enum class Standing { NotCompared, Usual, Unclear, Slow };
NCCLPROBE_NAMES(Standing, "not-compared", "usual", "unclear", "slow");

struct ComparedRate {
  double gbps = 0;
  std::string part;  ///< What was measured: "GPU 2 to GPU 5", "mlx5_3".
  std::string created;
  Standing standing = Standing::NotCompared;
  int peers = 0;                 ///< The other hosts that are alike, and ran the same workload.
  std::optional<double> median;  ///< These two are empty if it was not compared.
  std::optional<double> share;
  int slow_runs = 0;  ///< In how many of its latest runs in a row it was slow.
};

/// A property in which a host differs from the most of its kind.
struct Oddity {
  std::string what;
  std::string value;
  std::string usual;
  int usual_hosts = 0;
};

struct HostChange {
  std::string what;
  std::string before;
  std::string after;
  std::string created;  ///< The time of the first report that showed it.
};

struct PastRun {
  std::string created;
  RunKind kind = RunKind::Probe;
  Status status = Status::Untested;
  bool blamed = false;
  std::string why;
  std::string report;
  ByRateKind<double> gbps;
};

struct HostRow {
  std::string host;
  std::string node;  ///< Slurm's name for it, or empty.
  Status status = Status::Untested;
  bool simulated = false;
  bool redacted = false;  ///< `host` is an alias, which means nothing outside its report.
  bool stale = false;
  std::string created;  ///< These four describe the report that the status rests on.
  std::string report;
  std::string finding;
  std::string why;
  std::vector<std::string> remarks;  ///< What a reader must know besides, such as that the latest run tested nothing.
  std::string hardware;
  ByRateKind<ComparedRate> rates;
  int runs = 0;
  int blamed = 0;  ///< How many of those singled it out.
  std::string last_blamed;
  bool exclude = false;
  std::vector<Oddity> odd;
  std::vector<HostChange> changes;  ///< The newest first, as in the history.
  std::vector<PastRun> history;

  [[nodiscard]] bool has(Standing standing) const {
    return std::ranges::any_of(rates.values, [&](const auto& rate) { return rate && rate->standing == standing; });
  }
};

struct UnreadReport {
  std::string path;
  std::string why;
};

struct Fleet {
  std::string created;
  Status status = Status::Untested;  ///< That of the worst host.
  int reports = 0;
  std::vector<HostRow> hosts;  ///< The worst first.
  int hosts_left_out = 0;      ///< The table in a run's own report ends early.
  std::string exclude;         ///< In Slurm's form. Simulated hosts are in it only if there are no real ones.
  bool simulated = false;      ///< No host is real.
  std::vector<UnreadReport> unread;
};

/// One property of a host, such as its driver's version.
struct HostTrait {
  std::string value;
  bool setting = false;  ///< A host that lacks it has it unset. Any other is then unknown.
  bool of_run = false;   ///< It can depend on how the probe was started.

  auto operator<=>(const HostTrait&) const = default;
};
using HostTraits = std::map<std::string, HostTrait>;

}  // namespace ncclprobe
