#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "model/trial.hpp"

namespace ncclprobe {

/// What diagnosis and reports know of the launcher, which fills it in. The defaults are for a run without one.
struct LauncherFacts {
  std::string name = "none";
  /// The patterns for Plan::launchLine. They are not saved, because only a live run is diagnosed.
  std::string line = "{command} -g {ranks}";
  std::string per_host_line;     ///< Has {hosts} too. It is set only if a plain count may be spread unevenly.
  bool trusts_node_name = true;  ///< False if a rank's SLURMD_NODENAME may have been copied from another host.
  std::string srun = "srun";     ///< With the --mpi flag of this run, if srun started it with one.
  std::string lists_members;     ///< The command that shows which members have started, if the launcher has one.
};

/// What the user asked a probe to do.
struct Plan {
  LauncherFacts launcher;
  /// Every stage of the build that ran, in order. The default is for reports of release 0.1.0, which lack the list.
  std::vector<Stage> all_stages{Stage::Preflight, Stage::P2p, Stage::Init, Stage::Collective};
  std::vector<Stage> stages = all_stages;  ///< The stages that the user chose.
  Workload workload;
  uint64_t peer_bytes = 16 << 20;      ///< The p2p stage's large size.
  std::vector<int> ranks;              ///< The ranks to test, or empty for all.
  std::vector<std::string> nccl_libs;  ///< The library to test, then candidates for the bisection.
  double stall_timeout = 5;
  std::optional<double> init_timeout;  ///< If empty, it follows from the rank count.
  double budget = 300;
  double min_busbw = 0;
  bool bisect = true;
  int repeat = 1;
  std::optional<double> duration;  ///< The stages are repeated for so many seconds, as a burn-in.
  std::optional<int> expect_gpus;
  std::optional<int> expect_rdma_ports;  ///< How many active RDMA ports each host should have.
  bool all_pairs = false;                ///< Every two hosts are tested, however many there are.
  bool own_ports = false;                ///< A single host's RDMA ports are tested against themselves.
  bool share_gpu = false;
  bool allow_busy = false;
  // These are not saved.
  std::optional<double> join_timeout;  ///< How long hosts that start apart wait for each other.
  bool budget_given = false;
  bool stall_timeout_given = false;  ///< If so, it is not lengthened for RDMA's retries.
  bool gpus_uncounted = false;       ///< One rank was started, because the GPUs could not be counted in time.

  [[nodiscard]] bool runs(Stage stage) const { return std::ranges::count(stages, stage) > 0; }
  [[nodiscard]] bool needsNccl() const { return std::ranges::any_of(stages, usesNccl); }
  /// Whether the raw RDMA test is all that was asked for. It needs no GPU.
  [[nodiscard]] bool onlyFabric() const { return runs(Stage::Fabric) && !runs(Stage::P2p) && !needsNccl(); }
  /// The line that starts `command` on so many ranks, with the launcher in use.
  [[nodiscard]] std::string launchLine(const std::string& command, size_t count) const;
  /// Whether the launcher must be told how many ranks each host gets, when there are several hosts.
  [[nodiscard]] bool needsRanksPerHost() const { return !launcher.per_host_line.empty(); }
  /// The line that starts `command` on so many ranks of each host.
  [[nodiscard]] std::string launchLine(const std::string& command, size_t hosts, size_t ranksPerHost) const;
};

}  // namespace ncclprobe
