#include <gtest/gtest.h>

#include "evidence/inputs.hpp"
#include "evidence/log_scanner.hpp"
#include "evidence/secrets.hpp"
#include "evidence/trial_logs.hpp"
#include "evidence/worker_log.hpp"
#include "knowledge/sign.hpp"

namespace ncclprobe::evidence {
namespace {

LogFacts scan(std::string_view text, size_t pieceBytes = SIZE_MAX) {
  LogScanner scanner;
  scanner.read("job.log", [&] {
    const std::string_view piece = text.substr(0, pieceBytes);
    text.remove_prefix(piece.size());
    return piece;
  });
  return scanner.finish();
}

TEST(LogScanner, DecodesMarkedUtf16AndLeavesOutBrokenCharacters) {
  std::u16string text = u"\ufeffKeyboardInterrupt\u00a0\u010a\U0001f600 x";
  text.insert(text.size() - 1, 1, char16_t{0xd800});
  const LogFacts facts = scan({reinterpret_cast<const char*>(text.data()), 2 * text.size()}, 3);
  EXPECT_EQ(knowledge::find(facts, "interrupted")->first.text, "KeyboardInterrupt \u010a\U0001f600 x");
}

TEST(WorkerLog, DigestsTransportsNetworksFilesAndRealWarnings) {
  WorkerLog log;
  for (const std::string message :
       {"INFO Using network AWS Libfabric", "INFO Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer/read",
        "INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA",
        "INFO Channel 00 : 0[0] -> 1[1] via direct shared memory", "INFO NVLS comm 0x1 headRank 0",
        "INFO Allocated 4096 bytes of shared memory in /dev/shm/nccl-Ab12Cd",
        "WARN Call to connect returned Connection refused, retrying", "WARN Too many open files"}) {
    log.append("a:1:1 [0] NCCL " + message + "\n");
  }
  EXPECT_EQ(log.digest().transports,
            (std::set<std::string>{"NET/IB/GDRDMA", "NVLS", "P2P/direct pointer", "SHM/direct"}));
  EXPECT_EQ(log.digest().networks, std::set<std::string>{"AWS Libfabric"});
  EXPECT_EQ(log.digest().warnings, std::vector<std::string>{"a:1:1 [0] NCCL WARN Too many open files"});
  EXPECT_EQ(log.shmFiles(), std::vector<std::string>{"/dev/shm/nccl-Ab12Cd"});
  log.append("a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 5[5] via P2P/indirect/1[1]\n");
  EXPECT_EQ(log.p2pPeers(), std::set{1});
  log.beginTrial();
  EXPECT_TRUE(log.digest().transports.empty() && log.digest().warnings.empty() && log.p2pPeers().empty());
}

TEST(LogScanner, TheSizeOfThePiecesChangesNothing) {
  std::string utf16 = "\xff\xfe";
  const std::string utf8 = "one\r\n\x1b[31ma:1:2 [0] x.cc:1 NCCL WARN Duplicate \x1b[0mGPU detected\r\nlast";
  for (char letter : utf8) utf16.append({letter, '\0'});
  for (const std::string& text : {utf8, utf16}) {
    for (size_t bytes = 2; bytes < 12; ++bytes) {
      const LogFacts facts = scan(text, bytes);
      ASSERT_TRUE(knowledge::has(facts, "duplicate-gpu"));
      EXPECT_EQ(describe(knowledge::find(facts, "duplicate-gpu")->first),
                "job.log:2: a:1:2 [0] x.cc:1 NCCL WARN Duplicate GPU detected");
      EXPECT_EQ(facts.lines, 3U);
    }
  }
}

TEST(LogScanner, PartsMessagesThatShareALine) {
  const LogFacts facts = scan(
      "a:1:1 [0] NCCL INFO Using network IB\nb:2:2 [0] NCCL INFO cudaDriverVersion 12040\n"
      "a:1:1 [0] NCCL INFO Using network IBb:2:2 [0] NCCL INFO Using network IBc:3:3 [0] x.cc:1 NCCL WARN Too many "
      "open files\n");
  EXPECT_EQ(facts.values(Trait::Network).size(), 1U);
  EXPECT_EQ(facts.hosts, (std::vector<std::string>{"a", "b"}));
  EXPECT_TRUE(knowledge::has(facts, "open-files"));
}

TEST(LogScanner, KeepsABoundedNumberOfValues) {
  std::string text;
  for (int i = 0; i < 1000; ++i)
    text += "a:1:1 [0] NCCL INFO NCCL_HOSTID set by environment to h" + std::to_string(i) + "\n";
  EXPECT_EQ(scan(text).settings.at("NCCL_HOSTID").size(), 16U);
}

TEST(TrialLogs, TakeRanksFromTheAttachmentsOfThatTrialOnly) {
  const std::string warning = "a:1:1 [0] x.cc:1 NCCL WARN Bootstrap : no socket interface found\n";
  const Trial trial{.warnings = {{9, "b:2:2 [0] x.cc:1 NCCL WARN Too many open files"}}};
  const LogFacts facts =
      readTrialLogs({{"trial-1/rank-3.log", warning}, {"trial-2/rank-5.log", warning}}, "trial-2", trial);
  EXPECT_EQ(knowledge::find(facts, "no-interface")->ranks, std::vector{5});
  EXPECT_EQ(knowledge::find(facts, "open-files")->ranks, std::vector{9});
}

TEST(Secrets, AreMaskedAndTheRestIsKept) {
  for (const char* text :
       {"HF_TOKEN=hunter2 x", "--password hunter2", "https://me:hunter2@example.com/a", R"({"api_key": "a hunter2"})",
        "Authorization: Bearer hunter2", "hf_hunter2hunter2hunter2", "NCCL_AUTH set by environment to hunter2"}) {
    EXPECT_EQ(maskSecrets(text).find("hunter2"), std::string::npos) << maskSecrets(text);
  }
  const std::string plain = "a:1:2 [0] NCCL WARN Unrecognized element token Rnig at http://example.com/x";
  EXPECT_EQ(maskSecrets(plain), plain);
}

}  // namespace
}  // namespace ncclprobe::evidence
