#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "base/files.hpp"
#include "base/text.hpp"
#include "evidence/inputs.hpp"
#include "evidence/worker_log.hpp"
#include "report/bundle.hpp"
#include "report/difference.hpp"
#include "report/hardware.hpp"
#include "report/page/sections.hpp"
#include "report/redaction/redaction.hpp"
#include "report/report_files.hpp"
#include "report/report_folder.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

/// Hosts of 8 GPUs, whose identifiers and rates are random, as real ones are to a compressor. The last host is at
/// fault.
Report cluster(int hosts) {
  std::mt19937_64 random(hosts);
  const auto rate = [&] { return std::uniform_real_distribution(23.0, 25.0)(random); };
  Report report{.complete = true, .verdict = {.status = Status::Failed}, .evidence = {.plan = Plan{}}};
  Evidence& evidence = report.evidence;
  for (int rank = 0; rank < hosts * 8; ++rank) {
    if (rank % 8 == 0) evidence.hosts.push_back({.name = fmt::format("node{}", rank / 8), .kernel_module = "550.90"});
    HostFacts& host = evidence.hosts.back();
    const std::string uuid = fmt::format("GPU-{:016x}{:016x}", random(), random());
    host.gpus.push_back({.index = rank % 8, .name = "H100", .uuid = uuid});
    evidence.ranks.push_back({rank, host.name, rank % 8, {}, {.gpu_name = "H100", .gpu_uuid = uuid}});
    for (int peer = rank / 8 * 8; peer < rank / 8 * 8 + 8; ++peer) {
      if (peer != rank) evidence.links.push_back({{rank, peer}, Outcome::Pass, {}, {{"copy-engine", rate()}}, rate()});
    }
  }
  evidence.links.back().outcome = Outcome::Corrupt;
  report.verdict.findings = {{.id = "p2p-broken", .title = "a link is broken", .links = {evidence.links.back().link}}};
  return report;
}

void addNoisyLogs(Report& report, int logs, size_t bytes) {
  std::mt19937_64 random(logs);
  for (int log = 0; log < logs; ++log) {
    std::string text(bytes, ' ');
    for (char& letter : text) letter = static_cast<char>(random());
    report.evidence.attachments.push_back({fmt::format("trial-1/rank-{}.log", log), std::move(text)});
  }
}

Report reopened(const std::string& bundle) {
  const std::filesystem::path path = testing::TempDir() + fmt::format("bundle-{}.tar.gz", getpid());
  writeAtomically(path, bundle);
  evidence::Inputs inputs = evidence::readInputs({path});
  std::filesystem::remove(path);
  return std::move(inputs.reports.at(0));
}

TEST(Bundle, FitsAtAnyRankCountAndKeepsTheCulprit) {
  for (int hosts : {512, 5120}) {
    Report report = cluster(hosts);
    addNoisyLogs(report, 28, 1 << 20);
    const Files documents{{kPageFile, pageText(report)}, {kIssueFile, issueText(report)}};
    EXPECT_LT(documents.at(kPageFile).size(), 4'000'000);
    EXPECT_LT(documents.at(kIssueFile).size(), 65'536);
    const std::string bundle = makeBundle(report, documents);
    EXPECT_LT(bundle.size(), 25'000'000);

    const Report opened = reopened(bundle);
    EXPECT_EQ(verdictText(opened), verdictText(report));
    EXPECT_EQ(opened.evidence.ranks.size(), report.evidence.ranks.size());
    EXPECT_EQ(opened.evidence.links.back().outcome, Outcome::Corrupt);
    EXPECT_TRUE(contains(join(opened.omitted, "\n"), "the middle of"));
    EXPECT_EQ(contains(join(opened.omitted, "\n"), "inventory and links"), hosts > 512);
  }
}

TEST(Bundle, LeavesNothingOutOfASmallReportAndRefusesTheImpossible) {
  EXPECT_TRUE(reopened(makeBundle(cluster(2), {})).omitted.empty());
  EXPECT_THROW(makeBundle(cluster(1), {}, 100), Error);
}

TEST(Diff, IsShortForALargeClusterAndIgnoresNoise) {
  const Report good = cluster(512);
  Report bad = good;
  for (LinkResult& link : bad.evidence.links) link.gbps.begin()->second *= link.link[0] < 16 ? 0.5 : 0.9;
  for (RankFacts& rank : bad.evidence.ranks) rank.settings["NCCL_HOSTID"] = rank.host;
  bad.evidence.hosts[7].kernel_module = "535.104";
  const auto found = differences(good, bad);
  ASSERT_EQ(found.size(), 3);
  EXPECT_EQ(join({found[0].what, found[0].good, found[0].bad, found[0].where}, "|"), "Driver|550.90|535.104|node7");
  EXPECT_TRUE(found[1].bad.ends_with("508 other values"));
  EXPECT_EQ(found[2].what, "112 links");
}

TEST(Html, EscapesTextButNotMarkup) {
  EXPECT_EQ(Html("<p title='{}'>{}{}</p>", "'\"", Html("<b>{}</b>", "<&\x1b"), 3).markup(),
            "<p title='&#39;&#34;'><b>&#60;&#38;\\x1b</b>3</p>");
}

std::string redact(const std::string& text, const std::vector<std::string>& hosts = {}) {
  Report report{.evidence = {.attachments = {{"rank-0.log", text}}}};
  for (const std::string& host : hosts) report.evidence.ranks.push_back({.host = host});
  return redacted(report, {}).evidence.attachments.at(0).content;
}

TEST(Redaction, GivesEverySpellingOneAlias) {
  EXPECT_EQ(redact("n1 n1.lab.example.com n10 nccl-n1-7.log n[1-3]", {"n1"}),
            "host-1 host-1 n10 nccl-host-1-7.log hosts-1");
  EXPECT_EQ(redact("eth0:10.1.2.3<0> 10.1.2.9:80 10.4.0.1. ::ffff:10.1.2.3"),
            "eth0:ipv4-1-1<0> ipv4-1-2:80 ipv4-2-1. ipv4-1-1");
  EXPECT_EQ(redact("ib0:fe80::1:2%ib0 fe80:0000:0000:0000:0000:0000:0001:0002 [fd00::7]:80"),
            "ib0:ipv6-1%ib0 ipv6-1 [ipv6-2]:80");
  EXPECT_EQ(redact("0C:42:a1:00:11:22 enx0c42a1001122 Port GUID: 0x0c42a10300173ac8"), "mac-1 mac-1 Port GUID: guid-1");
  EXPECT_EQ(redact("GPU-12345678-abcd-abcd-abcd-123456789abc Serial Number : 1320221 (1320221)"),
            "GPU-uuid-1 Serial Number : serial-1 (serial-1)");
  EXPECT_EQ(redact("/home/ada/x ada \x1b[1moak\x1b[0m:1:2 [0] NCCL INFO oak"),
            "/home/user-1/x user-1 host-1:1:2 [0] NCCL INFO host-1");
}

TEST(Redaction, LeavesWordsAndVersionsAlone) {
  const std::string plain =
      "0000:3b:00.0 12:30:45 c10d::Work std::bad_alloc libcudnn.so.9.1.0.70 127.0.0.1 550.90.07 torch.distributed.nn "
      "gpu-lost on link 0->1, the link of a gpu [common.cu:401]";
  EXPECT_EQ(redact(plain, {"gpu", "link"}), plain);
  EXPECT_EQ(redact("link:5:5 [0] NCCL INFO a link fails on link", {"link"}),
            "host-1:5:5 [0] NCCL INFO a link fails on host-1");
}

TEST(Redaction, KnowsWhatNvidiaSmiPrints) {
  const std::string query =
      "    GPU PDI                                            : 0x498c820810d7a8e7\n"
      "    VBIOS Version                                      : 96.10.74.11.21\n"
      "        GPU Fabric GUID                                : 0x1c34da0300a1b2c3\n";
  Report report{
      .evidence = {.hosts = {{.gpus = {{.serial = "1653922010059", .vbios = "96.10.74.11.21"}, {.serial = "0"}}}},
                   .attachments = {{"q.txt", query}}}};
  const auto [shared, key] = redactedWithKey(report, {});
  const std::vector<GpuFacts>& gpus = shared.evidence.hosts.at(0).gpus;
  EXPECT_EQ(join({gpus[0].serial, gpus[0].vbios, gpus[1].serial}, " "), "serial-1 96.10.74.11.21 0");
  EXPECT_EQ(join(words(shared.evidence.attachments.at(0).content), " "),
            "GPU PDI : serial-2 VBIOS Version : 96.10.74.11.21 GPU Fabric GUID : guid-1");
  EXPECT_TRUE(
      join(words(key), " ").ends_with("guid-1 0x1c34da0300a1b2c3 serial-1 1653922010059 serial-2 0x498c820810d7a8e7"))
      << key;
}

TEST(Suspects, DoNotIncludeThePartnersOfADeadCard) {
  Report report = cluster(3);
  report.evidence.links.clear();
  report.verdict.findings = {
      {.ranks = {8}, .hosts = {"node1"}, .links = {{7, 8}, {8, 16}}, .nics = {{"node1", "mlx5_1"}}}};
  EXPECT_EQ(Suspects(report).hosts, std::set<std::string>{"node1"});
  EXPECT_TRUE(Suspects(report).ranks.empty());
}

TEST(Vendor, HearsOfAFewSuspectsAndOneOtherHost) {
  Report report = cluster(512);
  for (int host = 100; host < 200; ++host) report.verdict.findings[0].hosts.push_back(fmt::format("node{}", host));
  EXPECT_EQ(join(describeEach(hostsForVendor(report), [](const RankFacts* rank) { return rank->host; }), " "),
            "node100 node101 node102 node103 node0");
}

TEST(Vendor, IsToldWhyAHostWithAStuckDriverWasNotAsked) {
  Report report = cluster(2);
  report.evidence.hosts.back().nvml_hung = true;
  const std::filesystem::path path = testing::TempDir() + fmt::format("stuck-{}", getpid());
  ReportFolder folder = ReportFolder::named(path, true);
  std::vector<int> asked;
  folder.offerHosts([&](const std::vector<int>& ranks) {
    asked = ranks;
    return std::vector<Attachment>{};
  });
  folder.saveWhatFits(report, Extent::Bundle, false);
  EXPECT_EQ(asked, std::vector{0});
  EXPECT_TRUE(contains(readRegularFile(path / kIssueFile, 1 << 20), "# nvidia-smi was not run, because the driver"));
  folder.discard();
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST(Page, ListsTheActionsFirstAndSaysNothingTwice) {
  const Finding link{.scope = Scope::Link,
                     .title = "a link",
                     .fix = "reseat both",
                     .evidence = {"seen by both"},
                     .links = {{2, 3}},
                     .caveat = "shown without an action",
                     .settle = "settle it"};
  Finding copies = link;
  copies.fix = "a second fix";
  copies.caveat = "";
  copies.links = {{3, 2}};
  copies.evidence.emplace_back("seen by copies");
  Report report{
      .verdict = {.status = Status::Failed,
                  .findings = {link, copies, {.scope = Scope::Gpu, .fix = "another part's fix", .ranks = {5}}},
                  .actions = {{"leave it out", {"first line"}, "it passed", {"one caveat"}}, {"", {"second line"}}}}};
  const std::string page = pageText(report);
  size_t at = 0;
  for (const char* text :
       {">Run now<", "leave it out", "first line", "it passed", ">But<", "one caveat", ">Or<", "second line", ">Next<",
        ">Fix<", "reseat both", ">Why<", ">Also<", "seen by copies", "s fix"}) {
    at = page.find(text, at);
    ASSERT_NE(at, std::string::npos) << text;
  }
  EXPECT_EQ(occurrences(page, "seen by both") + occurrences(page, "settle it"), 2);
  EXPECT_EQ(occurrences(page, "a second fix") + occurrences(page, link.caveat), 0);
  EXPECT_TRUE(contains(issueText(report), "# leave it out\nfirst line\n# it passed\n# but one caveat\n```\n\nOr:"));
  report.verdict.actions.clear();
  EXPECT_EQ(occurrences(pageText(report), link.caveat), 1);
}

TEST(Page, KeepsTheCulpritInTheGridOfALargeSearch) {
  Report report = cluster(512);
  report.evidence.links.clear();
  report.verdict.findings = {{.hosts = {"node300"}}};
  for (int host = 0; host < 512; ++host) {
    for (int partner : {(host + 1) % 512, 300}) {
      const bool fails = host == 300 || partner == 300;
      report.evidence.trials.push_back({.spec = {.purpose = Purpose::Subset, .ranks = {8 * host, 8 * partner + 1}},
                                        .outcome = fails ? Outcome::Hang : Outcome::Pass,
                                        .incident = fails ? std::optional(Incident{}) : std::nullopt});
    }
  }
  const std::string section = trialsSection(report, Suspects(report)).markup();
  EXPECT_LT(section.size(), 40'000);
  EXPECT_TRUE(contains(section, "✕ node300</th><td class='bad"));
  EXPECT_TRUE(contains(section, "<td class='good"));
}

TEST(WorkerLog, LosesItsSecretsAndNothingElse) {
  evidence::WorkerLog log;
  log.append("a:1:1 [0] x.cc:1 NCCL WARN HF_TOKEN=hunter2\nnext line\n");
  EXPECT_EQ(log.text(), "a:1:1 [0] x.cc:1 NCCL WARN HF_TOKEN=(removed)\nnext line\n");
  EXPECT_TRUE(log.digest().warnings.at(0).ends_with("(removed)"));
}

TEST(Redaction, CoversAHostThatOnlyARecordingNames) {
  Report report{.verdict = {.findings = {{.evidence = {"rank 1 is process 7 on larch"}}}}};
  report.evidence.calls = JobCalls{.processes = {{.host = ""}, {.host = "larch"}}};
  EXPECT_EQ(redacted(report, {}).verdict.findings.at(0).evidence.at(0), "rank 1 is process 7 on host-1");
}

}  // namespace
}  // namespace ncclprobe::report
