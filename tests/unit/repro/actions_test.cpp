#include "repro/actions.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "base/text.hpp"

namespace ncclprobe::repro {
namespace {

using Lines = std::vector<std::string>;

/// A job of two ranks on each host, in which the rest passed without rank 2.
Report jobWithBadGpu(int hosts, const std::string& launcher, const std::string& nodeVariable = "") {
  Report report{.evidence = {.plan = Plan{.launcher = {.name = launcher}}}};
  Trial rest;
  for (int rank = 0; rank < 2 * hosts; ++rank) {
    RankFacts& facts = report.evidence.ranks.emplace_back(RankFacts{rank, fmt::format("gpu{}.lab", rank / 2)});
    facts.identity.gpu_uuid = fmt::format("GPU-{}", rank);
    if (!nodeVariable.empty()) facts.settings[nodeVariable] = fmt::format("node{}", rank / 2);
    if (rank != 2) rest.spec.ranks.push_back(rank);
  }
  report.evidence.search = SearchResult{.remainders = {{rest}}};
  return report;
}

Lines bestCommands(const Report& report) { return makeActions(report).at(0).commands; }

TEST(Actions, LeavingAHostOutIsSpelledForTheSchedulerOrElseTheLauncher) {
  EXPECT_EQ(bestCommands(jobWithBadGpu(3, "srun")), Lines{"sbatch --exclude=gpu1 ..."});
  EXPECT_EQ(bestCommands(jobWithBadGpu(3, "torchrun", "SLURMD_NODENAME")), Lines{"sbatch --exclude=node1 ..."});
  EXPECT_EQ(bestCommands(jobWithBadGpu(3, "mpirun")), Lines{"mpirun -np 4 -H gpu0.lab:2,gpu2.lab:2 ..."});
  EXPECT_TRUE(bestCommands(jobWithBadGpu(3, "torchrun")).at(0).starts_with("torchrun --nnodes 2 "));
  EXPECT_EQ(makeActions(jobWithBadGpu(3, "pods")).at(0).what, "leave gpu1.lab out");
}

TEST(Actions, ANodeIsCordonedOnlyForAFaultThatMayDrainIt) {
  Report report = jobWithBadGpu(3, "pods", "NCCLPROBE_NODE_NAME");
  report.verdict.status = Status::Failed;
  report.verdict.findings = {
      {.id = "gpu-hardware", .confidence = Confidence::Proven, .scope = Scope::Gpu, .hosts = {"gpu1.lab"}}};
  EXPECT_EQ(bestCommands(report), Lines{"kubectl cordon node1"});
  report.verdict.findings.front().confidence = Confidence::Likely;
  EXPECT_EQ(bestCommands(report), Lines{});
}

TEST(Actions, AllProvenFaultsAreLeftOutAndTheResultSaysWhatWasRun) {
  Report report = jobWithBadGpu(4, "srun");
  EXPECT_EQ(makeActions(report).at(0).result,
            "the job passed without rank 2; leaving out more than that was not tried");
  report.verdict.findings = {{.id = "link-at-fault",
                              .confidence = Confidence::Proven,
                              .scope = Scope::Link,
                              .hosts = {"gpu0.lab", "gpu1.lab"}},
                             {.id = "gpu-hardware",
                              .confidence = Confidence::Proven,
                              .scope = Scope::Gpu,
                              .ranks = {7},
                              .hosts = {"gpu3.lab"}}};
  EXPECT_EQ(bestCommands(report), Lines{"sbatch --exclude=gpu1,gpu3 ..."});
}

TEST(Actions, TheCommandStaysShortInALargeJob) {
  const std::string command = bestCommands(jobWithBadGpu(512, "mpirun")).at(0);
  EXPECT_TRUE(contains(command, "(gpu1)") && contains(command, "-np 1022 ")) << command;
  EXPECT_LT(command.size(), 120U);
}

TEST(Actions, AHostsNameStaysTextInACommand) {
  Report report = jobWithBadGpu(3, "mpirun");
  for (int rank : {0, 1}) report.evidence.ranks[rank].host = "a;reboot";
  EXPECT_EQ(bestCommands(report), Lines{"mpirun -np 4 -H 'a;reboot:2,gpu2.lab:2' ..."});
  report = jobWithBadGpu(3, "srun");
  for (int rank : {2, 3}) report.evidence.ranks[rank].host = "gpu[0-9]";
  EXPECT_EQ(bestCommands(report), Lines{});
}

TEST(Actions, GpusAreNamedByUuidWhereEachRankSeesItsOwn) {
  Report report = jobWithBadGpu(2, "mpirun");
  for (RankFacts& rank : report.evidence.ranks) {
    rank.host = "gpu0";
    rank.identity.device = 0;
    rank.settings["CUDA_VISIBLE_DEVICES"] = std::to_string(rank.rank);
  }
  EXPECT_EQ(bestCommands(report), Lines{"export CUDA_VISIBLE_DEVICES=GPU-0,GPU-1,GPU-3"});
}

TEST(Actions, NothingIsLeftOutIfTheRestFailsToo) {
  Report report = jobWithBadGpu(3, "srun");
  Remainder& rest = report.evidence.search.value().remainders.front();
  rest.trial.incident.emplace();
  EXPECT_TRUE(makeActions(report).empty());
  rest.workaround = Workaround{.change = {{{"NCCL_PROTO", "Simple"}}}};
  EXPECT_EQ(bestCommands(report), (Lines{"export NCCL_PROTO=Simple", "sbatch --exclude=gpu1 ..."}));
}

TEST(Actions, CorrectingAWrongSettingComesBeforeLeavingItsHostOut) {
  Report report = jobWithBadGpu(3, "srun");
  report.verdict.workaround = Workaround{.change = {.per_host = {{"gpu1.lab", {{"NCCL_IB_GID_INDEX", "3"}}}}}};
  report.verdict.findings = {{.id = "nic-broken"}};
  EXPECT_EQ(makeActions(report).at(0).what, "leave gpu1.lab out");
  report.verdict.findings = {{.id = "roce-gid"}};
  EXPECT_EQ(makeActions(report).at(0).what, "on gpu1.lab");
  EXPECT_EQ(bestCommands(report), Lines{"export NCCL_IB_GID_INDEX=3"});
}

TEST(Actions, AnExclusionThatWasNotRunSaysSo) {
  Report report = jobWithBadGpu(3, "srun");
  report.evidence.search.reset();
  report.verdict.findings = {
      {.id = "nic-broken", .confidence = Confidence::Proven, .scope = Scope::Host, .hosts = {"gpu2.lab"}}};
  EXPECT_EQ(bestCommands(report), Lines{"sbatch --exclude=gpu2 ..."});
  EXPECT_EQ(makeActions(report).at(0).result, "not tried");
  report.verdict.findings.front().confidence = Confidence::Suspect;
  EXPECT_TRUE(makeActions(report).empty());
}

TEST(Actions, AJobsLogsNameAHostOnlyForItsHardware) {
  Report report;
  report.verdict.findings = {
      {.id = "gpu-hardware", .confidence = Confidence::Proven, .scope = Scope::Gpu, .hosts = {"gpu07"}}};
  EXPECT_EQ(makeActions(report).at(0).what, "leave gpu07 out");
  EXPECT_EQ(bestCommands(report), Lines{});
  report.verdict.findings = {
      {.id = "shm-too-small", .confidence = Confidence::Proven, .scope = Scope::Host, .hosts = {"gpu07"}}};
  EXPECT_TRUE(makeActions(report).empty());
}

}  // namespace
}  // namespace ncclprobe::repro
