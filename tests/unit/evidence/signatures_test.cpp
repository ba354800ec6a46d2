#include "evidence/signatures.hpp"

#include <gtest/gtest.h>

#include "base/text.hpp"
#include "evidence/log_scanner.hpp"
#include "knowledge/completions.hpp"
#include "knowledge/xids.hpp"

namespace ncclprobe::evidence {
namespace {

using knowledge::kSignatures;

LogFacts factsIn(const std::string& text) {
  LogScanner scanner;
  scanner.read("job.log", text);
  return scanner.finish();
}

/// The row's sample as a line of the given kind.
std::string lineOf(const knowledge::Signature& row, unsigned kind) {
  std::string sample(row.sample);
  std::erase(sample, '`');
  if (kind == knowledge::kOther) return sample;
  const char* level = kind == knowledge::kInfo ? "NCCL INFO " : "x.cc:1 NCCL WARN ";
  return "node1:7:7 [0] " + (contains(sample, "NCCL WARN") ? sample : level + sample);
}

TEST(Signatures, EverySampleShowsItsOwnRowInEveryKindOfLine) {
  for (size_t index = 0; index < kSignatures.size(); ++index) {
    const knowledge::Signature& row = kSignatures[index];
    const Sign sign = Sign::find(row.sign).value();
    EXPECT_EQ(row.meaning, sign.meaning()) << row.sign;
    EXPECT_EQ(std::ranges::count(row.sample, '`') % 2, 0) << row.sample;
    for (unsigned kind : {knowledge::kOwnWarning, knowledge::kInfo, knowledge::kOther}) {
      if ((row.kinds & kind) == 0) continue;
      const std::string line = lineOf(row, kind);
      const LogFacts facts = factsIn(line);
      if (sign == Sign("harmless")) {
        for (Sign other : Sign::all()) EXPECT_FALSE(other.isFault() && knowledge::has(facts, other)) << line;
      } else {
        EXPECT_TRUE(knowledge::has(facts, sign)) << row.sign << ": " << line;
      }
      if (!contains(row.sample, "`")) continue;
      EXPECT_EQ(std::ranges::count(matchSignatures(line, kind), index, &Match::row), 1) << "shadowed: " << line;
    }
  }
}

TEST(Signatures, ADetailAloneIsNotRecognised) {
  EXPECT_TRUE(factsIn("I read about NVLS, cuMem and /dev/shm\n").signs.empty());
}

TEST(Signatures, ALiveWarningShowsWhatAnalyzeSees) {
  const std::string message = "NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_3:1";
  const RankLine warning = readWarning(3, "node1:7:7 [0] ibvwrap.cc:302 " + message);
  EXPECT_EQ(warning.message, message);
  EXPECT_EQ(warning.devices, std::vector<std::string>{"mlx5_3"});
  EXPECT_EQ(warning.signs, (std::vector<std::string>{"ib-modify-qp", "ib-modify-qp-timeout", "in-ib"}));
  const LogFacts facts = factsIn(warning.text);
  for (const std::string& sign : warning.signs) EXPECT_TRUE(facts.signs.contains(sign)) << sign;
  EXPECT_EQ(signsOfError("cudaMalloc: out of memory"), std::vector<std::string>{"out-of-memory"});
}

TEST(Signatures, EveryCompletionStatusIsReadInEachSpelling) {
  for (const auto& [code, sign] : knowledge::kCompletionStatuses) {
    const std::string number = std::to_string(code);
    for (const std::string& status : {"error " + number, "status=" + number, "status=NAME(" + number + ")"}) {
      EXPECT_TRUE(
          knowledge::shows(readWarning(0, "NCCL WARN Got completion with " + status + " vendor err 1").signs, {sign}));
    }
  }
}

TEST(Signatures, AVendorErrorIsReadAsANumberInEachSpelling) {
  for (const std::string key : {"vendor err ", "vendor_err="}) {
    const auto signsOf = [&](int code) {
      return readWarning(0, "NCCL WARN NET/IB: " + key + std::to_string(code) + " hca x").signs;
    };
    for (const auto& [code, sign] : knowledge::kVendorErrors) {
      EXPECT_TRUE(knowledge::shows(signsOf(code), {sign})) << key << code;
      EXPECT_FALSE(knowledge::shows(signsOf(10 * code), {sign})) << key << code;
    }
  }
}

TEST(Signatures, ADeviceIsNamedWholeWhateverFollowsIt) {
  using Names = std::vector<std::string>;
  for (const std::string end : {"", "\r", " ", ".", ",", ";", ")", "'", "\"", "]", ":1", ":1/RoCE", "\\n", "-"}) {
    for (const std::string start : {"vendor_err=129  hca ", "(hca ", "on dev ", "device [0]", "HCA 0 '"})
      EXPECT_EQ(readWarning(0, "NCCL WARN " + start + "mlx5_10" + end).devices, Names{"mlx5_10"}) << start << end;
  }
  EXPECT_EQ(readWarning(0, "NCCL WARN merge [0]mlx5_0:1/IB and [1]rocep3s0f1:1/RoCE").devices,
            (Names{"mlx5_0", "rocep3s0f1"}));
  EXPECT_EQ(readWarning(0, "NCCL WARN allocated on device 1 mismatchs with NCCL device 0").devices, Names{});
}

TEST(Signatures, OnlyARealKillByTheOomKillerIsACrash) {
  for (const char* line : {"oom_kill 0", "oom_kill_disable 1", "oom_kill=0", "docker run --oom-kill-disable image",
                           "grep oom_kill memory.events", "grep -c oom-kill dmesg.txt", "oom_kill"})
    EXPECT_FALSE(knowledge::has(factsIn(line), "crash")) << line;
  for (const char* line : {"oom_kill 1", "memory.events:oom_kill 10", "oom_kill=3", R"({"oom_kill": 2})"})
    EXPECT_TRUE(knowledge::has(factsIn(line), "crash")) << line;
}

TEST(Signatures, TextThatRunsIntoThePrefixIsNoPartOfTheHost) {
  const auto hostsAfter = [](const std::string& start, const std::string& more = "") {
    const LogFacts facts = factsIn(start + ":420:511 [0] x.cc:1 NCCL WARN Too many open files\n" + more);
    EXPECT_EQ(facts.signs.at("open-files").hosts, facts.hosts) << start;
    return join(facts.hosts, ",");
  };
  for (const std::string glued : {"\rloss 0.53", "#033[32m", "#033[1;32m", "#033[m", "\\x1b[0m", "^[[2K", "5.1it/s]"})
    EXPECT_EQ(hostsAfter(glued + "garnet1"), "garnet1") << glued;
  EXPECT_EQ(hostsAfter("loss 0.533f2a9c0b71de"), "3f2a9c0b71de");
  EXPECT_EQ(hostsAfter("32mgarnet1"), "32mgarnet1");
  const std::string init = "garnet1:420:420 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 - Init START\n";
  EXPECT_EQ(hostsAfter("step 53garnet1", init), "garnet1");
  EXPECT_EQ(hostsAfter("Loadinggarnet1", init), "garnet1");
}

TEST(Signatures, AnXidInALogPointsToHardwareAsOnALiveHost) {
  for (const auto& [xid, kind] : knowledge::kXids) {
    const LogFacts facts = factsIn("NVRM: Xid (PCI:0000:3b:00): " + std::to_string(xid) + ", pid=1");
    EXPECT_EQ(knowledge::has(facts, "xid-hardware") || knowledge::has(facts, "xid-nvlink"),
              knowledge::pointsToHardware(xid));
    EXPECT_EQ(facts.signs.empty(), kind == knowledge::XidKind::NoFault) << xid;
  }
}

}  // namespace
}  // namespace ncclprobe::evidence
