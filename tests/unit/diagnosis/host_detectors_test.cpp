#include <gtest/gtest.h>

#include <functional>

#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/setting_differences.hpp"
#include "evidence/signatures.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// Healthy RoCE hosts with one GPU each, after a run that passed.
Evidence cluster(int hosts = 3) {
  Evidence evidence{.plan = Plan{}, .stages = {{"preflight", Outcome::Pass}, {"collective", Outcome::Pass}}};
  for (int i = 0; i < hosts; ++i) {
    const std::string name = "node" + std::to_string(i);
    const IbPort port{.device = "mlx5_0",
                      .pci = "nic",
                      .roce = true,
                      .state = "ACTIVE",
                      .gbits = 200,
                      .mtu = 9000,
                      .gids = {{0, false, "fe80::1"}, {3, true, "10.0.0.1"}}};
    evidence.hosts.push_back({.name = name,
                              .kernel_module = "570.1",
                              .gpus = {{.name = "H100", .uuid = name, .pci = "gpu"}},
                              .pci = {{.address = "gpu", .kind = PciKind::Gpu}},
                              .rdma = {.ports = {port}, .verbs_library = true, .verbs_devices = true}});
    evidence.ranks.push_back({.rank = i,
                              .host = name,
                              .identity = {.visible_gpus = 1,
                                           .gpu_name = "H100",
                                           .gpu_uuid = name,
                                           .pci = "gpu",
                                           .cuda_driver = 12080,
                                           .nccl_version = 22707,
                                           .process = {.cpus = "0", .open_files = 1024, .locked_bytes = 65536}}});
  }
  evidence.trials.push_back({.transports = {"NET/IB/GDRDMA"}});
  return evidence;
}

Evidence failing(const std::string& warning) {
  Evidence evidence = cluster();
  Trial& trial = evidence.trials.front();
  evidence.stages["collective"] = trial.outcome = Outcome::Error;
  trial.incident = {.outcome = Outcome::Error, .groups = {{.role = Role::Failed, .ranks = {1}}}};
  trial.warnings = {{.rank = 1, .text = warning, .signs = evidence::signsOfError(warning)}};
  return evidence;
}

/// "warning ib-link node1", or "none"
std::string summary(const Evidence& evidence, const std::string& id) {
  for (const Finding& finding : diagnose(evidence).findings) {
    if (finding.id == id) return name(finding.severity) + (finding.hosts.size() == 1 ? " " + finding.hosts[0] : "");
  }
  return "none";
}

TEST(HostDetectors, OrdinaryLimitsBindingAndOldXidsLeaveALargeJobHealthy) {
  Evidence evidence = cluster(4096);
  evidence.hosts[1].xids = {{79, "gpu", 86400, "old"}, {31, "gpu", 5, "an application's"}};
  evidence.hosts[2].gpus[0].nvlinks.inactive = 18;
  evidence.hosts[3].gpus[0].processes_unknown = true;
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
  EXPECT_EQ(summary(evidence, "gpu-hardware"), "info node1");
  EXPECT_EQ(summary(evidence, "gpu-use-unknown"), "info node3");
  EXPECT_TRUE(mayUseGpus(evidence));
  evidence.hosts[1].xids->front().age_seconds = 60;
  EXPECT_EQ(summary(evidence, "gpu-hardware"), "warning node1");
}

TEST(HostDetectors, NamesTheOddOneOut) {
  Evidence evidence = cluster();
  evidence.ranks[2].identity.nccl_version = 22105;
  evidence.hosts[1].kernel_module = "550.2";
  evidence.hosts[0].rdma.ports[0].gbits = 100;
  evidence.hosts[1].rdma.ports[0].mtu = 1500;
  evidence.hosts[2].rdma.ports[0].mtu = 4200;  // the same RoCE MTU as 9000
  EXPECT_EQ(summary(evidence, "nccl-version-differs"), "warning node2");
  EXPECT_EQ(summary(evidence, "driver-differs"), "info node1");
  EXPECT_EQ(summary(evidence, "ib-link"), "warning node0");
  EXPECT_EQ(summary(evidence, "mtu-differs"), "info node1");
}

TEST(HostDetectors, AFactBecomesACauseOnlyBesideItsFailure) {
  EXPECT_EQ(summary(failing("accept: Too many open files"), "open-files"), "error");
  EXPECT_EQ(summary(failing("ibv_reg_mr failed with error Cannot allocate memory"), "locked-memory"), "error");
  EXPECT_EQ(summary(failing("something else"), "locked-memory"), "info");
  for (auto [evidence, expected] : {std::pair(cluster(), "info node1"), {failing("status=12"), "error node1"}}) {
    evidence.ranks[1].settings["NCCL_IB_GID_INDEX"] = "0";
    EXPECT_EQ(summary(evidence, "roce-gid"), expected);
  }
}

TEST(HostDetectors, TcpIsAFaultOnlyWhereTheUserDidNotChooseIt) {
  Evidence evidence = cluster();
  evidence.trials[0].transports = {"NET/Socket"};
  for (HostFacts& host : evidence.hosts) host.rdma.ports[0].roce = false;
  EXPECT_EQ(summary(evidence, "tcp-fallback"), "warning");
  for (RankFacts& rank : evidence.ranks) rank.identity.process.file_settings["NCCL_IB_DISABLE"] = "1";
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
}

TEST(HostDetectors, EachFactIsSeenOnlyWhereItHolds) {
  struct Example {
    std::string id;
    Evidence evidence;
    std::function<void(HostFacts&, RankFacts&)> spoil;
    std::string expected;
  };
  Evidence staged = cluster();
  staged.trials[0].transports = {"NET/IB"};
  const std::vector<Example> examples{
      {"compute-mode", failing("Cuda failure 'CUDA-capable device(s) is/are busy or unavailable'"),
       [](HostFacts& host, RankFacts&) { host.gpus[0].compute_mode = ComputeMode::Exclusive; }, "error node1"},
      {"gpu-out-of-memory", failing("Cuda failure 2 'out of memory'"),
       [](HostFacts& host, RankFacts&) { host.gpus[0].free_bytes = 1 << 20; }, "error node1"},
      {"gpus-hidden", cluster(), [](HostFacts&, RankFacts& rank) { rank.identity.process.gpus_asked = 4; },
       "warning node1"},
      {"pcie-narrow", cluster(),
       [](HostFacts& host, RankFacts&) {
         host.pci = {{.address = "gpu", .kind = PciKind::Gpu, .parent = "slot", .width = 4, .max_width = 16},
                     {.address = "slot", .max_width = 16}};
       },
       "info node1"},
      {"cumem-host", failing("transport/shm.cc:590 NCCL WARN Cuda failure 217"),
       [](HostFacts& host, RankFacts&) {
         host.platform.numa = {{0, "0-7", 0}};
       },
       "error node1"},
      {"imex-channel", failing("MNNVL (cliqueSize 8) is available but not working"),
       [](HostFacts& host, RankFacts&) { host.gpus[0].multi_node_nvlink = true; }, "error node1"},
      {"nccl-too-old", failing("illegal memory access"),
       [](HostFacts&, RankFacts& rank) {
         rank.identity.compute_capability = 120;
         rank.identity.nccl_version = 22105;
       },
       "error node1"},
      {"roce-rail", failing("Call to ibv_modify_qp failed with 110 Connection timed out"),
       [](HostFacts& host, RankFacts&) {
         host.rdma.ports[0].gids.push_back({5, true, "10.0.1.1"});
       },
       "error node1"},
      {"acs-iommu-nic", failing("Got completion with error 4, vendor err 81"),
       [](HostFacts& host, RankFacts&) { host.pci[0].iommu = "DMA"; }, "error node1"},
      {"network-differs", cluster(), [](HostFacts& host, RankFacts&) { host.rdma.verbs_library = false; },
       "info node1"},
      {"hardware-differs", cluster(), [](HostFacts&, RankFacts& rank) { rank.identity.gpu_name = "A100"; },
       "info node1"},
      {"fabric-manager", cluster(),
       [](HostFacts&, RankFacts& rank) {
         rank.identity.gpu_error = {ErrorKind::Cuda, 802};
       },
       "error node1"},
  };
  for (Example example : examples) {
    EXPECT_EQ(summary(example.evidence, example.id), "none") << example.id;
    example.spoil(example.evidence.hosts[1], example.evidence.ranks[1]);
    EXPECT_EQ(summary(example.evidence, example.id), example.expected) << example.id;
  }
  EXPECT_EQ(summary(cluster(), "gdr-missing"), "none");
  EXPECT_EQ(summary(staged, "gdr-missing"), "info");
  EXPECT_EQ(summary(cluster(), "cpu-binding"), "info");
}

/// Lists each finding with this id as "error proven node0,node2".
std::vector<std::string> findingsOf(const Evidence& evidence, const std::string& id) {
  std::vector<std::string> lines;
  for (const Finding& finding : diagnose(evidence).findings) {
    if (finding.id == id)
      lines.push_back(join({name(finding.severity), name(finding.confidence), join(finding.hosts, ",")}, " "));
  }
  return lines;
}

Finding findingOf(const Evidence& evidence, const std::string& id) {
  const std::vector<Finding> findings = diagnose(evidence).findings;
  return findings.at(std::ranges::find(findings, id, &Finding::id) - findings.begin());
}

using Lines = std::vector<std::string>;

TEST(HostDetectors, EveryHostKeepsItsOwnSeverityConfidenceAndTitle) {
  Evidence evidence = failing("something else");
  evidence.hosts[0].xids = {{79, "gpu", 86400, "old"}};
  evidence.hosts[1].gpus[0].ecc_errors = 2;
  evidence.hosts[2].gpus[0].ecc_errors = 1;
  EXPECT_EQ(findingsOf(evidence, "gpu-hardware"), (Lines{"error likely node1,node2", "info proven node0"}));
  evidence.hosts[0].gpus.push_back({.index = 3, .lost = "GPU is lost"});
  evidence.hosts[2].gpus.push_back({.index = 5, .lost = "GPU is lost"});
  EXPECT_EQ(findingsOf(evidence, "gpu-hardware"), (Lines{"error proven node0,node2", "error likely node1"}));
  const Finding lost = findingOf(evidence, "gpu-hardware");
  EXPECT_EQ(lost.title, "GPU 3 does not answer on node0; there is a similar finding on node2");
  EXPECT_EQ(lost.evidence.back(), "node2: GPU 5 does not answer");
}

TEST(HostDetectors, AnNvLinkXidIsAFaultUnlessTheDriverCallsItNonfatal) {
  for (int code : {74, 144, 145, 146, 147, 148, 149, 150, 155}) {
    Evidence passed = cluster();
    Evidence failed = failing("something else");
    passed.hosts[1].xids = {{code, "gpu", 5, "Fatal"}};
    EXPECT_EQ(summary(passed, "gpu-hardware"), "warning node1") << code;
    passed.hosts[1].xids = failed.hosts[1].xids = {{code, "gpu", 5, "Nonfatal", true}};
    EXPECT_EQ(summary(passed, "gpu-hardware"), "info node1") << code;
    EXPECT_EQ(findingsOf(failed, "gpu-hardware"), Lines{"error suspect node1"}) << code;
  }
}

/// Hosts with a rank on each GPU. Each GPU has 12 NVLinks, of which so many are active.
Evidence linked(const std::vector<std::vector<int>>& hosts, bool switches = false) {
  Evidence evidence = cluster(static_cast<int>(hosts.size()));
  const RankFacts model = evidence.ranks.front();
  evidence.ranks.clear();
  for (size_t i = 0; i < hosts.size(); ++i) {
    HostFacts& host = evidence.hosts[i];
    host.gpus.clear();
    for (int active : hosts[i]) {
      RankFacts rank = model;
      rank.rank = static_cast<int>(evidence.ranks.size());
      rank.host = host.name;
      rank.identity.pci = rank.identity.gpu_uuid = "gpu" + std::to_string(rank.rank);
      rank.identity.visible_gpus = static_cast<int>(hosts[i].size());
      host.gpus.push_back(
          {.index = static_cast<int>(host.gpus.size()),
           .name = "A100",
           .uuid = rank.identity.gpu_uuid,
           .pci = rank.identity.pci,
           .nvlinks = {.active = active, .inactive = 12 - active, .to_switches = switches ? active : 0}});
      evidence.ranks.push_back(rank);
    }
  }
  return evidence;
}

TEST(HostDetectors, NvLinksAreComparedWithThoseOfTwinsOnAnyHost) {
  EXPECT_EQ(summary(linked({{12, 12, 0, 0}}), "nvlink-missing"), "warning node0");
  EXPECT_EQ(summary(linked({{12, 12, 8, 8}}), "nvlink-missing"), "warning node0");
  EXPECT_EQ(summary(linked({{12, 12}, {0, 0}}), "nvlink-missing"), "warning node1");
  EXPECT_EQ(summary(linked({{12, 12, 0}}), "nvlink-missing"), "none");
  EXPECT_EQ(summary(linked({{0, 0, 0, 0}}), "nvlink-missing"), "none");
  EXPECT_EQ(summary(linked({{12, 12}, {10, 10}}, true), "gpu-hardware"), "warning node1");
  EXPECT_EQ(summary(linked({{8, 8}}, true), "nvlink-missing"), "info node0");
  Evidence otherBoard = linked({{12, 12}, {0, 0}});
  otherBoard.hosts[1].platform.board = "another";
  EXPECT_EQ(diagnose(otherBoard).status, Status::Healthy);
}

TEST(HostDetectors, GpusWithoutARankAreNamed) {
  Evidence evidence = linked({{12, 12, 12, 12}});
  evidence.ranks.resize(2);
  evidence.hosts[0].nvidia_pci = {"gpu0", "gpu1", "gpu2", "gpu3", "0000:af:00.0"};
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
  EXPECT_EQ(findingOf(evidence, "gpus-untested").title, "no rank tested GPUs 2-3 or the GPU at 0000:af:00.0 on node0");
  evidence.plan->expect_gpus = 4;
  EXPECT_EQ(diagnose(evidence).status, Status::Untested);
  evidence.hosts.clear();
  EXPECT_EQ(findingOf(evidence, "gpus-untested").title, "no rank tested 2 of 4 GPUs on node0");
  evidence.plan->ranks = {0, 1};
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
}

TEST(HostDetectors, GpusAreProvenMissingOnlyIfNothingElseHidesThem) {
  Evidence evidence = linked({{12, 12}});
  evidence.ranks.resize(1);
  evidence.plan->expect_gpus = 2;
  RankFacts& rank = evidence.ranks[0];
  rank.identity.visible_gpus = 1;
  EXPECT_EQ(findingsOf(evidence, "gpus-missing"), Lines{"error proven node0"});
  evidence.hosts[0].uptime_seconds = 20;
  EXPECT_EQ(diagnose(evidence).status, Status::Untested);
  EXPECT_EQ(findingsOf(evidence, "still-starting"), Lines{"error likely node0"});
  rank.settings["CUDA_VISIBLE_DEVICES"] = "0";
  EXPECT_EQ(findingsOf(evidence, "gpus-missing"), Lines{"error likely node0"});
  rank.identity = {.gpu_error = WorkError{ErrorKind::Cuda, 803}};
  EXPECT_EQ(summary(evidence, "gpus-missing"), "none");
  rank.identity = {};  // Its worker timed out.
  EXPECT_EQ(summary(evidence, "gpus-missing"), "none");
}

/// Each host has InfiniBand ports at these rates, where 0 is a port that is down.
Evidence rails(const std::vector<std::vector<double>>& hosts) {
  Evidence evidence = cluster(static_cast<int>(hosts.size()));
  for (size_t i = 0; i < hosts.size(); ++i) {
    std::vector<IbPort>& ports = evidence.hosts[i].rdma.ports;
    ports.clear();
    for (double rate : hosts[i])
      ports.push_back(
          {.device = "mlx5_" + std::to_string(ports.size()), .state = rate > 0 ? "ACTIVE" : "DOWN", .gbits = rate});
  }
  return evidence;
}

TEST(HostDetectors, PortsAreComparedByCountAndRateAndNotByName) {
  EXPECT_EQ(summary(rails({{400, 400}, {400, 0}}), "ib-link"), "warning node1");
  EXPECT_EQ(summary(rails({{400, 400}, {400}}), "ib-link"), "warning node1");
  EXPECT_EQ(summary(rails({{400, 400, 0}, {400, 400, 0}, {400, 0, 400}}), "ib-link"), "none");
  EXPECT_EQ(findingsOf(rails({{400, 0}, {400, 400}, {100, 400}}), "ib-link"), Lines{"warning proven node0,node2"});
  EXPECT_EQ(summary(rails({{400, 0}, {400, 0}, {400, 0}, {400, 200}}), "ib-link"), "none");

  Evidence leftOut = rails({{400, 400}, {400, 0}});
  leftOut.ranks[1].settings["NCCL_IB_HCA"] = "^=mlx5_1";
  EXPECT_EQ(summary(leftOut, "ib-link"), "none");
  leftOut.hosts[1].rdma.ports[1].state = "ACTIVE";
  EXPECT_EQ(findingOf(leftOut, "rdma-untested").title,
            "1 RDMA port went untested (mlx5_1:1 is left out by NCCL's settings) on node1");

  Evidence storage = rails({{400, 100}, {400, 0}});
  for (HostFacts& host : storage.hosts) host.rdma.ports[1].roce = true;
  EXPECT_EQ(summary(storage, "ib-link"), "info node1");
}

TEST(HostDetectors, ALoneHostNamesItsPortsAndASiteCanCountThem) {
  Evidence evidence = rails({{400, 0}});
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
  EXPECT_TRUE(contains(findingOf(evidence, "rdma-untested").title, "mlx5_1:1 is DOWN"));
  evidence.plan->expect_rdma_ports = 2;
  EXPECT_EQ(summary(evidence, "rdma-ports-missing"), "warning node0");
  evidence.hosts[0].uptime_seconds = 20;
  EXPECT_EQ(summary(evidence, "rdma-ports-missing"), "none");
  EXPECT_EQ(diagnose(evidence).status, Status::Untested);
}

TEST(HostDetectors, PortsCountIfThePluginUsesThemDespiteNcclIbDisable) {
  Evidence evidence = rails({{400, 400}, {400, 0}});
  for (RankFacts& rank : evidence.ranks) rank.settings["NCCL_IB_DISABLE"] = "1";
  evidence.trials[0].transports = {"NET/IBext_v8/GDRDMA"};
  EXPECT_EQ(summary(evidence, "ib-link"), "warning node1");
  evidence.trials[0].transports = {"NET/Socket"};
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
}

TEST(HostDetectors, TcpIsAFaultBesideRoceThatIsThereForTheGpusAndBesideEfa) {
  Evidence evidence = cluster(2);
  evidence.trials[0].transports = {"NET/Socket"};
  EXPECT_EQ(summary(evidence, "tcp-fallback"), "info");
  evidence.hosts[1].pci = {
      {.address = "gpu", .parent = "switch"}, {.address = "nic", .parent = "switch"}, {.address = "switch"}};
  EXPECT_EQ(findingsOf(evidence, "tcp-fallback"), (Lines{"warning proven node1", "info proven node0"}));
  evidence.hosts[1].rdma.ports[0].gbits = 25;
  EXPECT_EQ(summary(evidence, "tcp-fallback"), "info");
  evidence.hosts[0].rdma.ports = {{.device = "rdmap16s27", .efa = true, .state = "ACTIVE", .gbits = 100}};
  evidence.ranks[0].settings["NCCL_IB_DISABLE"] = "1";
  EXPECT_EQ(summary(evidence, "tcp-fallback"), "warning node0");
  EXPECT_TRUE(contains(findingOf(evidence, "tcp-fallback").fix, "aws-ofi-nccl"));
}

TEST(HostDetectors, AServiceIsIdleOnlyIfThatIsKnown) {
  const auto free = [](const GpuProcess& process, std::optional<int> clients) {
    Evidence evidence = cluster(1);
    evidence.hosts[0].gpus[0].processes = {process};
    evidence.hosts[0].gpus[0].mps_clients = clients;
    return mayUseGpus(evidence);
  };
  EXPECT_TRUE(free({1, "nvidia-cuda-mps", 30 << 20}, 0));
  EXPECT_FALSE(free({1, "nvidia-cuda-mps", 30 << 20}, 1));
  EXPECT_FALSE(free({1, "nvidia-cuda-mps", 30 << 20}, std::nullopt));
  EXPECT_FALSE(free({1, "nvidia-cuda-mps", uint64_t{8} << 30}, 0));
  EXPECT_TRUE(free({1, "gnome-remote-de", 260 << 20}, std::nullopt));
  EXPECT_FALSE(free({1, "", 4096}, 0));
}

TEST(HostDetectors, AKernelLogThatCannotBeReadIsNamed) {
  Evidence evidence = cluster();
  evidence.hosts[0].uptime_seconds = evidence.hosts[1].uptime_seconds = 86400;
  evidence.hosts[0].xids.emplace();
  EXPECT_EQ(summary(evidence, "xids-unread"), "info node1");
}

TEST(HostDetectors, NoFactAloneSendsAnyoneToTheBiosOrTheHardware) {
  for (Evidence evidence : {cluster(), failing("something else")}) {
    for (HostFacts& host : evidence.hosts) {
      host.pci = {{.address = "gpu", .parent = "slot", .width = 8, .max_width = 16, .iommu = "DMA"},
                  {.address = "slot", .max_width = 16, .acs = 0x1d}};
      host.rdma.ports[0].link_downed = 1;
      host.xids = {{79, "gpu", 86400, "old"}};
    }
    const std::vector<Finding> findings = diagnose(evidence).findings;
    EXPECT_GE(findings.size(), 3U);
    for (const Finding& finding : findings) {
      for (const char* advice : {"BIOS", "turn ACS off", "reseat", "replace", "repair"})
        EXPECT_FALSE(contains(finding.fix, advice)) << finding.id << ": " << finding.fix;
    }
  }
}

TEST(Verdict, AGroupThatFailsBesideAJobThatPassesIsNotHealthy) {
  Evidence evidence = cluster();
  Trial pair = failing("").trials.front();
  pair.spec = {.purpose = Purpose::Subset, .ranks = {0, 1}};
  evidence.trials.push_back(pair);
  EXPECT_EQ(summary(evidence, "group-fails"), "warning");
}

TEST(HostDetectors, SettingsCountWithTheirFiles) {
  Evidence evidence = cluster();
  evidence.ranks[1].identity.process.file_settings["NCCL_P2P_DISABLE"] = "true";
  EXPECT_EQ(summary(evidence, "settings-differ"), "warning node1");
  EXPECT_EQ(summary(evidence, "bad-setting"), "warning node1");
  EXPECT_EQ(differingSettings(evidence.ranks).at(0).remedy, "true");  // unsetting it would change nothing
  for (RankFacts& rank : evidence.ranks) rank.settings = {{"NCCL_P2P_DISABLE", "0"}, {"NCCL_PROTO", "^LL"}};
  EXPECT_EQ(diagnose(evidence).status, Status::Healthy);
  EXPECT_EQ(summary(evidence, "ll128"), "info");
}

}  // namespace
}  // namespace ncclprobe::diagnosis
