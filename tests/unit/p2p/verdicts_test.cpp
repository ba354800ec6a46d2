#include <gtest/gtest.h>

#include "base/text.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/p2p_level.hpp"
#include "tests/unit/p2p/model_gpus.hpp"

namespace ncclprobe::repro {
namespace {

using Links = std::vector<Link>;

bool everywhere(int /*from*/, int /*to*/) { return true; }

TEST(PeerCopies, SoundHostsHaveNoFinding) {
  for (Board board : {Board::Switches, Board::NvSwitch}) {
    ModelWorkers model(cluster(2, 8, board));
    model.shared_uplink = 15;
    EXPECT_TRUE(model.run().findings.empty());
  }
}

TEST(PeerCopies, ALinkOnWhichTheWorkerAlwaysDiesIsUntested) {
  ModelWorkers model(cluster(1, 4, Board::NvSwitch));
  model.faults = {{{0, 2}, Outcome::Crash}};
  const Verdict verdict = model.run();
  EXPECT_TRUE(findingsAbout(verdict, "p2p-broken").empty());
  EXPECT_EQ(findingAbout(verdict, "p2p-unavailable").links, (Links{{0, 2}}));
}

TEST(PeerCopies, ALackOfMemoryIsNoFaultOfALinkOrAGpu) {
  ModelWorkers model(cluster(1, 4, Board::NvSwitch));
  model.faults = {{{0, 2}, Outcome::Error}};
  model.error = "cudaIpcOpenMemHandle: out of memory (cudaErrorMemoryAllocation)";
  const Verdict verdict = model.run();
  EXPECT_EQ(verdict.findings.at(0).id, "worker-failed");
  EXPECT_TRUE(findingsAbout(verdict, "p2p-broken").empty());
  EXPECT_EQ(findingAbout(verdict, "p2p-unavailable").links, (Links{{0, 2}}));
}

TEST(PeerCopies, AHangingGpuCostsFewDeadlinesAndHidesNoOtherFault) {
  ModelWorkers model(cluster(2, 8, Board::NvSwitch));
  strike(model, Outcome::Hang, [](int from, int to) { return from == 0 || to == 0; });
  model.faults.insert({{{4, 5}, Outcome::Corrupt}, {{12, 13}, Outcome::Corrupt}, {{6, 1}, Outcome::Slow}});
  const Verdict verdict = model.run();
  const std::vector<Finding> broken = findingsAbout(verdict, "p2p-broken");
  ASSERT_EQ(broken.size(), 2);
  EXPECT_EQ(broken[0].links, (Links{{4, 5}, {12, 13}}));
  EXPECT_EQ(broken[1].ranks, std::vector{0});
  EXPECT_EQ(broken[1].hosts, std::vector<std::string>{"n0"});
  EXPECT_EQ(findingAbout(verdict, "p2p-slow").links, (Links{{6, 1}}));
  EXPECT_LE(model.deadlines, 4);
}

TEST(PeerCopies, AHostWhoseCopiesAllHangDoesNotEndTheStageForOthers) {
  ModelWorkers model(cluster(2, 4, Board::NvSwitch));
  strike(model, Outcome::Hang, [](int from, int) { return from < 4; });
  const Finding broken = findingAbout(model.run(), "p2p-broken");
  EXPECT_EQ(broken.scope, Scope::Host);
  EXPECT_EQ(model.deadlines, 3);
  EXPECT_EQ(std::ranges::count(model.evidence.links, Outcome::Pass, &LinkResult::outcome), 12);
}

TEST(PeerCopies, OneTimeoutProvesNothing) {
  ModelWorkers model(cluster(1, 4, Board::Switches));
  model.faults = {{{0, 1}, Outcome::Hang}};
  model.strikes = {{{0, 1}, 1}};
  EXPECT_EQ(findingAbout(model.run(), "p2p-broken").confidence, Confidence::Likely);
}

TEST(PeerCopies, AWaitThatTheBudgetCutShortProvesNothing) {
  ModelWorkers model(cluster(1, 4, Board::NvSwitch));
  model.faults = {{{0, 1}, Outcome::Hang}};
  EXPECT_EQ(findingAbout(model.run(), "p2p-broken").confidence, Confidence::Proven);
  model.evidence.incidents.at(0).wanted_seconds = 5;
  const Verdict verdict = diagnosis::resolve(model.evidence, diagnosis::peerDetectors());
  EXPECT_EQ(findingAbout(verdict, "p2p-broken").confidence, Confidence::Likely);
}

TEST(PeerCopies, OnlyWrongDataOverPcieSendsAnyoneToTheBios) {
  for (Board board : {Board::Switches, Board::NvSwitch}) {
    for (Outcome kind : {Outcome::Corrupt, Outcome::Hang, Outcome::Error}) {
      ModelWorkers model(cluster(1, 4, board));
      strike(model, kind, everywhere);
      const bool expected = kind == Outcome::Corrupt && board == Board::Switches;
      EXPECT_EQ(contains(findingAbout(model.run(), "p2p-broken").fix, "BIOS"), expected);
      EXPECT_EQ(diagnosis::peerSymptom(model.evidence).has_value(), expected);
    }
  }
}

TEST(PeerCopies, AGpuIsNotBlamedForBeingAloneOnItsSocket) {
  ModelWorkers model(cluster(1, 5, Board::Switches));
  strike(model, Outcome::Corrupt, [](int from, int to) { return from == 4 || to == 4; });
  const Finding broken = findingAbout(model.run(), "p2p-broken");
  EXPECT_TRUE(broken.ranks.empty());
  EXPECT_EQ(broken.title, "peer copies between ranks 0-3 and rank 4 on n0 deliver wrong data");
}

TEST(PeerCopies, AGpuIsNotBlamedWhenItsPartnersPassWithNobody) {
  ModelWorkers model(cluster(1, 3, Board::NvSwitch));
  strike(model, Outcome::Corrupt, [](int from, int to) { return from == 0 || to == 0; });
  strike(model, Outcome::Hang, everywhere);
  const std::vector<Finding> broken = findingsAbout(model.run(), "p2p-broken");
  ASSERT_EQ(broken.size(), 2);
  for (const Finding& finding : broken) EXPECT_TRUE(finding.ranks.empty());
}

TEST(P2pLevel, FollowsNcclsVersionTheCpuAndTheUser) {
  const auto level = [](int version, const char* cpu, size_t gpus, Environment settings = {}) {
    const HostFacts host{.platform = {.cpu_vendor = cpu}};
    return diagnosis::p2pLevelOf({.settings = std::move(settings), .identity = {.nccl_version = version}}, &host, gpus)
        .farthest;
  };
  EXPECT_EQ(level(22203, "AuthenticAMD", 8), Distance::Sys);
  EXPECT_EQ(level(22203, "GenuineIntel", 2), Distance::Pxb);
  EXPECT_EQ(level(22304, "AuthenticAMD", 8), Distance::Pxb);
  EXPECT_EQ(level(22304, "AuthenticAMD", 2), Distance::Sys);
  EXPECT_EQ(level(0, "AuthenticAMD", 8), Distance::Pxb);
  const std::map<std::string, std::optional<Distance>> values{
      {"LOC", std::nullopt},  {"0", std::nullopt},   {"NVB", Distance::Nvl}, {"1", Distance::Pix},
      {"PHB", Distance::Phb}, {"99", Distance::Sys}, {"sys", Distance::Pxb}};
  for (const auto& [value, expected] : values)
    EXPECT_EQ(level(22707, "", 8, {{"NCCL_P2P_LEVEL", value}}), expected) << value;
  EXPECT_EQ(level(22707, "", 8, {{"NCCL_P2P_DISABLE", "1"}, {"NCCL_P2P_LEVEL", "SYS"}}), std::nullopt);
  EXPECT_EQ(level(22707, "", 8, {{"NCCL_P2P_DISABLE", "true"}}), Distance::Pxb);
}

TEST(P2pLevel, ALinkBeyondItIsOneStepLessGrave) {
  const auto severity = [](Outcome kind, Link link, const Environment& settings = {}) {
    ModelWorkers model(cluster(1, 8, Board::Switches));
    for (RankFacts& rank : model.evidence.ranks) rank.settings = settings;
    model.faults = {{link, kind}};
    return findingAbout(model.run(), kind == Outcome::Slow ? "p2p-slow" : "p2p-broken").severity;
  };
  EXPECT_EQ(severity(Outcome::Slow, {0, 1}), Severity::Warning);
  EXPECT_EQ(severity(Outcome::Slow, {0, 7}), Severity::Info);
  EXPECT_EQ(severity(Outcome::Slow, {0, 7}, {{"NCCL_P2P_LEVEL", "SYS"}}), Severity::Warning);
  EXPECT_EQ(severity(Outcome::Corrupt, {0, 1}), Severity::Error);
  EXPECT_EQ(severity(Outcome::Corrupt, {0, 7}), Severity::Warning);
  EXPECT_EQ(severity(Outcome::Corrupt, {0, 1}, {{"NCCL_P2P_DISABLE", "1"}}), Severity::Warning);
}

TEST(P2pLevel, NcclsLogOutranksIt) {
  ModelWorkers model(cluster(1, 2, Board::Switches));
  for (RankFacts& rank : model.evidence.ranks) rank.settings = {{"NCCL_P2P_LEVEL", "NVL"}};
  model.evidence.trials = {{.transports = {"P2P/CUMEM"}}};
  strike(model, Outcome::Slow, everywhere);
  EXPECT_EQ(findingAbout(model.run(), "p2p-slow").severity, Severity::Warning);
}

TEST(CopySpeeds, HalfOrAllOfTheLinksBeingSlowIsSeen) {
  for (int slowGpus : {4, 8}) {
    ModelWorkers model(cluster(1, 8, Board::NvSwitch));
    strike(model, Outcome::Slow, [&](int from, int to) { return from < slowGpus || to < slowGpus; });
    const Finding slow = findingAbout(model.run(), "p2p-slow");
    EXPECT_EQ(slow.links.size(), model.faults.size());
    EXPECT_EQ(slow.ranks.size(), slowGpus % 8);
  }
}

TEST(CopySpeeds, OneHalfOrAllOfTheGpusBeingSlowToTheHostIsSeen) {
  for (const auto& [slowGpus, slowdown] : {std::pair{1, 4}, {4, 20}, {8, 20}}) {
    ModelWorkers model(cluster(1, 8, Board::NvSwitch));
    std::vector<int> ranks;
    for (int rank = 0; rank < slowGpus; ++rank) model.host_slowdown[ranks.emplace_back(rank)] = slowdown;
    const Verdict verdict = model.run();
    EXPECT_EQ(findingAbout(verdict, "host-copy-slow").ranks, ranks);
    EXPECT_EQ(verdict.status, Status::Degraded);
  }
}

TEST(CopySpeeds, WhatIsNotJudgedIsSaid) {
  const std::map<std::string, std::function<void(Evidence&)>> cases{
      {"share", [](Evidence& made) { made.ranks[1].identity = made.ranks[0].identity; }},
      {"MIG", [](Evidence& made) { made.hosts[0].gpus[0].mig = true; }},
      {"another process", [](Evidence& made) { made.hosts[0].gpus[0].processes.emplace_back(); }}};
  for (const auto& [words, change] : cases) {
    ModelWorkers model(cluster(1, 4, Board::NvSwitch));
    change(model.evidence);
    strike(model, Outcome::Slow, [](int from, int) { return from == 0; });
    model.host_slowdown[0] = 20;
    const Verdict verdict = model.run();
    EXPECT_EQ(verdict.status, Status::Healthy);
    EXPECT_TRUE(contains(findingAbout(verdict, "copy-speed-unjudged").title, words));
  }
  EXPECT_TRUE(contains(findingAbout(ModelWorkers(cluster(1, 2, Board::Unread)).run(), "copy-speed-unjudged").title,
                       "rated speed"));
}

TEST(FailuresOfOneWorker, BlameTheGpuOnlyAsFarAsTheyShowIt) {
  using enum Activity;
  const auto verdictOn = [](Activity activity, Role role, const std::string& message, std::vector<int> ranks = {1}) {
    Evidence evidence = cluster(1, 3, Board::Unread);
    evidence.incidents = {failedIn(0, role, {.activity = activity}, message).incident.value()};
    evidence.incidents[0].groups[0].ranks = std::move(ranks);
    const Finding first = diagnosis::resolve(evidence, diagnosis::symptomDetectors()).findings.at(0);
    return first.id + " " + (first.untested ? "untested" : name(first.confidence));
  };
  EXPECT_EQ(verdictOn(OpenDevice, Role::SawWrongData, ""), "gpu-failed proven");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Failed, "cudaSetDevice: uncorrectable ECC error encountered"),
            "gpu-failed proven");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Failed, "cudaSetDevice: unknown error"), "gpu-failed likely");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Waiting, ""), "gpu-failed suspect");
  EXPECT_EQ(verdictOn(OpenDevice, Role::SawWrongData, "", {0, 1, 2}), "gpu-failed suspect");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Failed, "cudaSetDevice: unknown error", {0, 1, 2}), "worker-failed proven");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Failed, "cudaMalloc of 48 MiB: out of memory"), "worker-failed proven");
  for (Activity activity : {Start, LoadDriver, LoadNccl})
    EXPECT_EQ(verdictOn(activity, Role::Waiting, ""), "worker-failed proven");
  EXPECT_EQ(verdictOn(OpenDevice, Role::Failed, "loading the probe's kernels: no kernel image is available"),
            "worker-failed untested");
}

}  // namespace
}  // namespace ncclprobe::repro
