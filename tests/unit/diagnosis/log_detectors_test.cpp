#include <gtest/gtest.h>

#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/policy/policy.hpp"
#include "evidence/log_scanner.hpp"

namespace ncclprobe::diagnosis::log_detectors_test {

using Names = std::vector<std::string>;

Report analyzed(const std::string& text) {
  evidence::LogScanner scanner;
  scanner.read("job.log", text);
  Report report{.evidence = {.logs = scanner.finish()}};
  report.verdict = diagnose(report.evidence);
  return report;
}

std::string warned(const std::string& host, const std::string& message) {
  return host + ":7:7 [0] x.cc:1 NCCL WARN " + message + "\n";
}

std::vector<Finding> about(const Report& report, const std::string& id) {
  std::vector<Finding> found = report.verdict.findings;
  std::erase_if(found, [&](const Finding& finding) { return finding.id != id; });
  return found;
}

constexpr const char* kFinished = "n1:7:7 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0 - Destroy COMPLETE\n";

TEST(LoggedFaults, KeepEveryHostAndEveryKind) {
  const Report report = analyzed(warned("n1", "Cuda failure 'uncorrectable ECC error encountered'") +
                                 warned("n2", "nvmlDeviceGetHandleByIndex(5) failed: Unknown Error") +
                                 warned("n2", "P2P is disabled between NVLINK connected GPUs 1 and 0."));
  EXPECT_EQ(nodesToExclude(report), (Names{"n1", "n2"}));
  EXPECT_EQ(about(report, "gpu-hardware").size(), 3U);
}

TEST(LoggedFaults, KeepTheHostsOfEveryMessageForOneCause) {
  const Report twoSigns = analyzed(warned("n1", "Cuda failure 'CUDA driver is a stub library'") +
                                   warned("n2", "Failed to open libnvidia-ml.so.1"));
  EXPECT_EQ(about(twoSigns, "driver-library-missing").at(0).hosts, (Names{"n1", "n2"}));
  const Report twoRows = analyzed(warned("n1", "Cuda failure 802 'system not yet initialized'") +
                                  warned("n2", "Failed to bind NVLink SHARP (NVLS) Multicast memory"));
  EXPECT_EQ(nodesToExclude(twoRows), (Names{"n1", "n2"}));
}

TEST(LoggedFaults, ANonfatalXidIsANoteAndASuspectBesideAFailure) {
  const std::string xid = "NVRM: Xid (PCI:0000:3b:00): 145, RLW_SRC_TRACK Nonfatal XC1 i0 Link 10\n";
  const Report passed = analyzed(xid + kFinished);
  EXPECT_EQ(passed.verdict.status, Status::Healthy);
  EXPECT_EQ(about(passed, "gpu-hardware").at(0).severity, Severity::Info);

  const Report failed = analyzed(xid + "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:1970\n");
  const Finding suspect = about(failed, "gpu-hardware").at(0);
  EXPECT_EQ(std::pair(suspect.severity, suspect.confidence), std::pair(Severity::Error, Confidence::Suspect));
  EXPECT_TRUE(contains(join(suspect.evidence, "\n"), "ProcessGroupNCCL.cpp"));
}

TEST(LoggedFaults, AProtectionErrorIsAsLikelyInEitherSpelling) {
  for (const std::string numbers : {"error 4, vendor err 81", "status=IBV_WC_LOC_PROT_ERR(4) vendor_err=81"}) {
    const Report report = analyzed(warned("n1", "NET/IB: Got completion from peer 192.0.2.1<5> with " + numbers));
    EXPECT_EQ(about(report, "acs-iommu-nic").at(0).confidence, Confidence::Likely) << numbers;
  }
}

TEST(LoggedFaults, OnlyABlackwellMakesNcclTooOld) {
  const auto suspected = [](const std::string& model) {
    const std::string log = "GPU 0: " + model + " (UUID: GPU-0)\nNCCL version 2.21.5+cuda12.4\n" +
                            "RuntimeError: CUDA error: an illegal memory access was encountered\n";
    return !about(analyzed(log), "nccl-too-old").empty();
  };
  for (const char* model : {"Quadro RTX 5000", "NVIDIA RTX 5000 Ada Generation", "NVIDIA RTX 500 Ada Generation"})
    EXPECT_FALSE(suspected(model)) << model;
  for (const char* model : {"NVIDIA GeForce RTX 5090", "NVIDIA GeForce RTX 5070 Ti", "NVIDIA GB200", "NVIDIA B200"})
    EXPECT_TRUE(suspected(model)) << model;
}

TEST(LoggedFaults, ImexIsBlamedOnlyIfNcclNamesMultiNodeNvlink) {
  const std::string refused = warned("n1", "Cuda failure 800 'operation not permitted'");
  EXPECT_EQ(analyzed(refused).verdict.status, Status::Failed);
  EXPECT_TRUE(about(analyzed(refused), "imex-channel").empty());
  const std::string named = warned("n1", "MNNVL (cliqueSize 8) is available but not working on this system.");
  EXPECT_EQ(analyzed(refused + named).verdict.findings.at(0).id, "imex-channel");
}

}  // namespace ncclprobe::diagnosis::log_detectors_test
