#include <gtest/gtest.h>

#include "repro/reproducer.hpp"
#include "repro/workers/worker_pool.hpp"
#include "repro/worst_cycle.hpp"
#include "schema/fabric.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::repro {
namespace {

TEST(Machines, WithOneNameAreToldApartByTheirBootIds) {
  std::vector<RankInfo> infos{{"vm", {}, "a"}, {"vm", {}, "b"}, {"vm", {}, "a"}, {"pod", {}, "a"}, {"vm", {}, ""}};
  nameMachinesApart(infos);
  std::vector<std::string> names;
  std::ranges::transform(infos, std::back_inserter(names), &RankInfo::host);
  EXPECT_EQ(names, (std::vector<std::string>{"vm", "vm#2", "vm", "pod", "vm"}));
}

TEST(Reproducer, HasTheSettingsThatItsTrialRanWithAndStartsNoMoreRanks) {
  Evidence evidence{.plan = Plan{}};
  for (int rank : {0, 1})
    evidence.ranks.push_back({rank, "n1", rank, {{"NCCL_COMM_ID", "n1:7"}, {"NCCL_GRAPH_FILE", "/graph.xml"}}});
  const Change change{.per_host = {{"n1", {{"NCCL_IB_HCA", "mlx5_1"}}}}};
  evidence.trials = {{.spec = {.change = change, .ranks = {0}}, .outcome = Outcome::Hang, .incident = Incident{}}};
  EXPECT_EQ(makeReproducer(evidence, {launch::mpirun()}).value().command,
            "mpirun -np 1 env -u NCCL_COMM_ID NCCL_GRAPH_FILE=/dev/null NCCL_IB_HCA=mlx5_1 ncclprobe -b 8 -e 8 "
            "--no-bisect -g 1");
}

TEST(Repeat, KeepsTheWorstOfEachStageAndLinkAndTheSlowestMeasurements) {
  Evidence evidence;
  WorstCycle worst;
  const auto cycle = [&](Outcome first, Outcome second, Outcome collective, double busbw) {
    evidence.links = {{.link = {0, 1}, .outcome = first}, {.link = {1, 0}, .outcome = second}};
    evidence.stages["p2p"] = first == Outcome::Slow ? first : second;
    worst.keep(evidence);
    evidence.trials.push_back({.outcome = collective, .busbw = busbw});
    evidence.measurements = {{.busbw = busbw}};
    evidence.stages["collective"] = collective;
    evidence.stage_results["collective"] = name(collective);
    worst.keep(evidence);
  };
  cycle(Outcome::Slow, Outcome::Pass, Outcome::Pass, 20);
  cycle(Outcome::Pass, Outcome::Slow, Outcome::Slow, 1);
  cycle(Outcome::Pass, Outcome::Pass, Outcome::Slow, 2);
  cycle(Outcome::NotApplicable, Outcome::Pass, Outcome::Pass, 20);
  EXPECT_EQ(evidence.outcomeOf(Stage::P2p), Outcome::Slow);
  EXPECT_EQ(evidence.outcomeOf(Stage::Collective), Outcome::Slow);
  EXPECT_EQ(evidence.stage_results["collective"], "slow");
  EXPECT_EQ(std::ranges::count(evidence.links, Outcome::Slow, &LinkResult::outcome), 2);
  EXPECT_EQ(evidence.measurements.at(0).busbw, 1);
}

TEST(Repeat, KeepsTheLowestRateOfEachCardGpuAndSize) {
  Evidence evidence;
  WorstCycle worst;
  const auto cycle = [&](double first, double second) {
    evidence.stage_results["p2p"] = encode(HostCopies{{{0, first, second}}});
    evidence.stage_results["fabric"] = encode(FabricResult{{{.nic = {"a"}, .outcome = Outcome::Pass, .gbps = first},
                                                            {.nic = {"b"}, .outcome = Outcome::Pass, .gbps = second}}});
    evidence.trials.push_back({.busbw = second});
    evidence.measurements = {{.bytes = 8, .seconds = 1 / first, .busbw = first},
                             {.bytes = 16, .seconds = 1 / second, .busbw = second}};
    worst.keep(evidence);
  };
  cycle(1, 20);
  cycle(10, 2);
  cycle(10, 20);
  const HostCopy copy = stageResult<HostCopies>(evidence).value().gpus.at(0);
  const std::vector<CardResult> cards = stageResult<FabricResult>(evidence).value().cards;
  const std::pair lowest(1.0, 2.0);
  EXPECT_EQ(std::pair(copy.to_host_gbps, copy.from_host_gbps), lowest);
  EXPECT_EQ(std::pair(cards.at(0).gbps, cards.at(1).gbps), lowest);
  EXPECT_EQ(std::pair(evidence.measurements.at(0).busbw, evidence.measurements.at(1).busbw), lowest);
}

}  // namespace
}  // namespace ncclprobe::repro
