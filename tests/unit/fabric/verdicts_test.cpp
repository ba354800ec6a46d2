#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "benchmarks/fabric/model_fabric.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/policy/policy.hpp"
#include "model/wording.hpp"

namespace ncclprobe {
namespace {

using benchmarks::ModelFabric;
using Texts = std::vector<std::string>;

Report reportOn(ModelFabric& model) {
  model.test();
  return {.verdict = diagnosis::diagnose(model.evidence), .evidence = model.evidence};
}

Report reportOn(const std::string& spec) {
  ModelFabric model(spec);
  return reportOn(model);
}

/// Gives "nic-broken proven mlx5_1 on simhost2" for each finding that is more than a note.
Texts claimsOf(const Report& report) {
  Texts claims;
  for (const Finding& finding : report.verdict.findings) {
    if (finding.severity == Severity::Info) continue;
    std::string& claim = claims.emplace_back(finding.id + " " + name(finding.confidence));
    for (const Nic& nic : finding.nics) claim += " " + describeNic(nic);
  }
  return claims;
}

bool notes(const Report& report, const std::string& id) {
  return std::ranges::count(report.verdict.findings, id, &Finding::id) > 0;
}

bool drains(const Report& report, const std::string& host) {
  return diagnosis::findingToDrainFor(report, host, Seconds(0)) != nullptr;
}

TEST(Fabric, EveryPairOfHostsIsTestedUpTo64AndAStatedShareBeyond) {
  for (size_t hosts : {2, 3, 4, 5, 64}) {
    const FabricResult result = ModelFabric(fmt::format("hosts={};cards=2", hosts)).test();
    EXPECT_EQ(result.host_pairs, pairsAmong(hosts));
    for (const CardResult& card : result.cards) EXPECT_TRUE(card.partners >= 2 && card.gbps > 0) << hosts;
  }
  ModelFabric large("hosts=70;cards=1");
  const Report report = reportOn(large);
  EXPECT_EQ(report.verdict.status, Status::Healthy);
  const auto note = std::ranges::find(report.verdict.findings, "fabric-untested", &Finding::id);
  ASSERT_NE(note, report.verdict.findings.end());
  EXPECT_EQ(note->title, "raw RDMA was tested between 420 of the 2415 pairs of hosts (17%)");

  ModelFabric all("hosts=70;cards=1;hang,path=3-38");
  all.evidence.plan = Plan{.all_stages = {Stage::Fabric}, .all_pairs = true};
  EXPECT_EQ(claimsOf(reportOn(all)), Texts{"path-broken proven mlx5_0 on simhost3 mlx5_0 on simhost38"});
}

TEST(Fabric, EachKindOfFaultIsToldApart) {
  const std::vector<std::tuple<std::string, std::string, std::string, bool>> cases{
      {"hang,host=2,nic=1", "nic-broken proven mlx5_1 on simhost2", "drops all traffic", true},
      {"hang,host=2,nic=1,min-bytes=100K", "nic-broken proven mlx5_1 on simhost2", "under load", true},
      {"corrupt,host=2,nic=1", "nic-broken proven mlx5_1 on simhost2", "corrupts", true},
      {"corrupt,host=2,nic=1,min-bytes=100K", "nic-broken proven mlx5_1 on simhost2", "corrupts", true},
      {"flap,host=2,nic=1", "nic-broken proven mlx5_1 on simhost2", "lost its link", true},
      {"hang,cross-rail;miscabled=2:0", "nic-broken proven mlx5_0 on simhost2", "another rail", false},
      {"slow,host=2,nic=1", "nic-slow proven mlx5_1 on simhost2", "slow", false},
      {"hang,host=2,nic=1,mtu=1024", "mtu-mismatch proven mlx5_1 on simhost2", "large packets", false},
      {"hang,host=2,transport=ib", "nic-broken proven mlx5_0 on simhost2 mlx5_1 on simhost2", "drop all", false},
      {"hang,path=0-2,nic=1", "path-broken proven mlx5_1 on simhost0 mlx5_1 on simhost2", "between", false},
      {"no-memlock=2", "locked-memory proven mlx5_0 on simhost2 mlx5_1 on simhost2", "lock memory", false},
      {"slow,path=1-2,nic=1", "nic-slow likely mlx5_1 on simhost1 mlx5_1 on simhost2", "between", false},
      {"hang,nic=1", "path-broken proven", "between 5 hosts", false},
  };
  for (const auto& [fault, claim, words, drained] : cases) {
    const Report report = reportOn("hosts=5;cards=2;" + fault);
    ASSERT_EQ(claimsOf(report), Texts{claim}) << fault;
    EXPECT_NE(report.verdict.findings[0].title.find(words), std::string::npos) << report.verdict.findings[0].title;
    EXPECT_EQ(drains(report, "simhost2"), drained) << fault;
    EXPECT_FALSE(drains(report, "simhost0")) << fault;
  }
}

TEST(Fabric, TwoHostsCannotTellTheEndUnlessAPortDoes) {
  const Report dead = reportOn("hosts=2;cards=2;hang,host=1,nic=0");
  EXPECT_EQ(claimsOf(dead), Texts{"path-broken likely mlx5_0 on simhost0 mlx5_0 on simhost1"});
  EXPECT_EQ(dead.verdict.findings[0].evidence.back(), "two hosts are too few to tell which end is at fault");
  EXPECT_TRUE(diagnosis::nodesToExclude(dead).empty());
  EXPECT_EQ(claimsOf(reportOn("hosts=2;cards=2;flap,host=1,nic=0")), Texts{"nic-broken proven mlx5_0 on simhost1"});
}

TEST(Fabric, ASplitFabricBlamesNoCard) {
  const Report report = reportOn("hosts=4;cards=1;hang,path=0-2;hang,path=0-3;hang,path=1-2;hang,path=1-3");
  EXPECT_EQ(claimsOf(report), Texts{"path-broken proven"});
  EXPECT_TRUE(diagnosis::nodesToExclude(report).empty());
}

TEST(Fabric, AWrongGidOnOneHostIsNoBrokenCard) {
  ModelFabric model("hosts=3;cards=1;roce;hang,gid=0");
  model.evidence.ranks[1].settings["NCCL_IB_GID_INDEX"] = "0";
  const Report report = reportOn(model);
  EXPECT_EQ(claimsOf(report), Texts{"roce-gid proven mlx5_0 on simhost1"});
  EXPECT_EQ(report.verdict.findings[0].fix, "set NCCL_IB_GID_INDEX=3 on simhost1");
}

TEST(Fabric, RailsThatDoNotCrossAreFollowedPastMissingCards) {
  ModelFabric model("hosts=5;cards=4;hang,cross-rail");
  model.evidence.hosts[0].rdma.ports[1].state = "DOWN";
  model.evidence.hosts[1].rdma.ports.erase(model.evidence.hosts[1].rdma.ports.begin());
  model.evidence.ranks[2].settings["NCCL_IB_HCA"] = "^=mlx5_2";
  const FabricResult result = model.test();
  EXPECT_TRUE(result.faults.empty() && result.rails_apart);
  for (const CardResult& card : result.cards)
    EXPECT_EQ(std::pair(card.nic.device, card.outcome), std::pair(fmt::format("mlx5_{}", card.rail), Outcome::Pass));
}

TEST(Fabric, ASilentRailOfSlowerCardsIsOnlyANote) {
  ModelFabric model("hosts=3;cards=3;hang,nic=2");
  for (HostFacts& host : model.evidence.hosts) host.rdma.ports[2].gbits = 25;
  const Report report = reportOn(model);
  EXPECT_EQ(report.verdict.status, Status::Healthy);
  EXPECT_TRUE(notes(report, "path-broken"));
  EXPECT_FALSE(notes(report, "rails-not-routed"));
}

TEST(Fabric, ACardIsOnlySpareIfNothingSaysThatItIsUsed) {
  const auto statusWith = [](const std::string& fault, const std::string& filter) {
    ModelFabric model("hosts=3;cards=3;" + fault);
    for (HostFacts& host : model.evidence.hosts) host.rdma.ports[2].gbits = 25;
    for (RankFacts& rank : model.evidence.ranks) rank.settings["NCCL_IB_HCA"] = filter;
    return reportOn(model).verdict.status;
  };
  EXPECT_EQ(statusWith("hang,nic=2", "mlx5"), Status::Healthy);
  EXPECT_EQ(statusWith("hang,nic=2", "mlx5_0,mlx5_1,mlx5_2"), Status::Failed);
  EXPECT_EQ(statusWith("corrupt,nic=2,host=1", "mlx5"), Status::Degraded);
}

TEST(Fabric, ASwitchThatIsDownDrainsNoHost) {
  for (const char* faults : {"flap,nic=1", "hang,nic=1,host=0;hang,nic=1,host=1"}) {
    const Report report = reportOn(fmt::format("hosts=5;cards=2;{}", faults));
    EXPECT_EQ(report.verdict.status, Status::Failed);
    EXPECT_FALSE(drains(report, "simhost0")) << faults;
  }
}

TEST(Fabric, ACardWithoutAnAddressOrARouteIsNotBrokenHardware) {
  for (bool hasAddress : {false, true}) {
    ModelFabric model("hosts=4;cards=2;roce");
    if (!hasAddress) model.evidence.hosts[2].rdma.ports[1].gids.resize(2);
    std::vector<QueuePairSetup> created;
    model.tamper = [&](int host, const FabricRequest& request, FabricReply& reply) {
      if (host == 2 && request.task == FabricTask::Create) created = request.queue_pairs;
      for (size_t i = 0; host == 2 && request.task == FabricTask::Connect && i < created.size(); ++i) {
        if (created[i].port == 1) reply.refused[i] = "ibv_modify_qp to RTR: Connection timed out";
      }
      return true;
    };
    const Report report = reportOn(model);
    EXPECT_EQ(claimsOf(report),
              Texts{std::string(hasAddress ? "nic-broken" : "roce-gid") + " proven mlx5_1 on simhost2"});
    EXPECT_FALSE(drains(report, "simhost2"));
  }
}

TEST(Fabric, APathThatFailsOnlySomeQueuePairsExcludesNoHost) {
  ModelFabric model("hosts=4;cards=1");
  model.tamper = [](int host, const FabricRequest& request, FabricReply& reply) {
    if (host == 0 && request.task == FabricTask::Check && reply.writes.size() > 1)
      reply.writes[0] = {.status = kRetriesExceeded};
    return true;
  };
  const Report lossy = reportOn(model);
  EXPECT_EQ(claimsOf(lossy), Texts{"path-broken likely mlx5_0 on simhost0 mlx5_0 on simhost1"});
  EXPECT_TRUE(diagnosis::nodesToExclude(lossy).empty());
}

TEST(Fabric, ACardIsNotSlowBecauseItsPartnersPortsAre) {
  ModelFabric model("hosts=3;cards=1;ib-rate=1.2");
  for (int host : {1, 2}) model.evidence.hosts[host].rdma.ports[0].gbits = 10;
  EXPECT_TRUE(model.test().faults.empty());
}

TEST(Fabric, AWorkerThatDiesIsNoFaultOfItsCards) {
  for (FabricTask last :
       {FabricTask::Open, FabricTask::Create, FabricTask::Connect, FabricTask::Write, FabricTask::Check}) {
    ModelFabric model("hosts=4;cards=2;hang,host=1,transport=ib");
    model.tamper = [&](int host, const FabricRequest& request, FabricReply&) {
      return host != 1 || request.task != last;
    };
    const Report report = reportOn(model);
    EXPECT_EQ(claimsOf(report), Texts{"fabric-untested proven"}) << name(last);
    EXPECT_EQ(report.verdict.status, Status::Degraded);
  }
}

TEST(Fabric, AFailureThatNeverComesBackIsNotProven) {
  ModelFabric model("hosts=4;cards=1");
  bool first = true;
  model.tamper = [&](int host, const FabricRequest& request, FabricReply& reply) {
    if (host != 2 || request.task != FabricTask::Check || !std::exchange(first, false)) return true;
    for (WriteResult& write : reply.writes) write = {.status = kRetriesExceeded};
    return true;
  };
  const Report report = reportOn(model);
  EXPECT_EQ(claimsOf(report), Texts{"ib-link likely mlx5_0 on simhost2"});
  EXPECT_EQ(report.verdict.status, Status::Degraded);
}

TEST(Fabric, ManyBitErrorsAreAWarningAndAFewAreNot) {
  ModelFabric model("hosts=3;cards=1");
  model.tamper = [](int host, const FabricRequest& request, FabricReply& reply) {
    if (request.task == FabricTask::Observe) reply.ports[0].counters["symbol_error"] = host == 1 ? 5000 : 2;
    return true;
  };
  EXPECT_EQ(claimsOf(reportOn(model)), Texts{"ib-link proven mlx5_0 on simhost1"});
}

TEST(Fabric, CardsAreJudgedAgainstTheirPortsOnlyOnMachinesOfTheirOwn) {
  for (bool shared : {false, true}) {
    ModelFabric model("hosts=3;cards=1;ib-rate=1");
    model.tamper = [&](int, const FabricRequest&, FabricReply& reply) {
      if (shared) reply.machine = "one";
      return true;
    };
    EXPECT_EQ(claimsOf(reportOn(model)), shared ? Texts{} : Texts{"nic-slow likely"});
  }
}

TEST(Fabric, ANetworkThatNcclDoesNotUseCannotFailTheRun) {
  ModelFabric model("hosts=3;cards=1;hang,host=1,nic=0");
  model.evidence.trials.push_back({.spec = {.ranks = {0, 1, 2}}, .networks = {"AWS Libfabric"}});
  const Report report = reportOn(model);
  EXPECT_EQ(report.verdict.status, Status::Healthy);
  EXPECT_TRUE(notes(report, "nic-broken"));
}

/// Up to three faults at once, some of which strike only some queue pairs.
TEST(Fabric, NoSoundCardIsEverProvenAtFaultAndNoSteadyFaultIsMissed) {
  std::mt19937 random(14);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int scenario = 0; scenario < 300; ++scenario) {
    const int hosts = 2 + below(7);
    const int cards = 1 + below(3);
    std::string spec = fmt::format("hosts={};cards={}{}", hosts, cards, below(2) == 0 ? ";hang,cross-rail" : "");
    std::set<std::string> faulty;
    bool steady = false;
    for (int faults = 1 + below(3); faults > 0; --faults) {
      const int host = below(hosts);
      const int card = below(cards);
      const bool rare = below(4) == 0;
      steady = steady || !rare;
      spec += fmt::format(";{},nic={}{}", std::array{"hang", "corrupt", "hang,mtu=512"}.at(below(3)), card,
                          rare ? ",chance=0.4" : "");
      if (below(3) == 0) {
        spec += fmt::format(",path={}-{}", host, (host + 1 + below(hosts - 1)) % hosts);
      } else {
        spec += fmt::format(",host={}", host);
        faulty.insert(fmt::format("mlx5_{} on simhost{}", card, host));
      }
    }
    ModelFabric model(spec);
    const FabricResult result = model.test();
    EXPECT_TRUE(!steady || isFailure(outcomeOf(result))) << spec;
    for (const FabricFault& fault : result.faults) {
      // With few hosts, bad paths to all others look the same as a bad card.
      if (fault.extent != Extent::Card || fault.confidence != Confidence::Proven || hosts <= 4) continue;
      EXPECT_TRUE(faulty.contains(describeNic(fault.nics[0]))) << spec;
    }
  }
}

}  // namespace
}  // namespace ncclprobe
