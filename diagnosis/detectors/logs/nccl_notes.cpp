// The warnings after which NCCL goes on. None of them is ever the cause of a failure.
#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

struct NcclNote {
  CauseId cause;
  Sign sign;
  Severity severity;
  const char* title;
};

// clang-format off
constexpr auto kNcclNotes = std::to_array<NcclNote>({
    {"bad-setting", "setting-ignored", Severity::Info, "NCCL ignores a setting, or uses another value in its place"},
    {"nic-skipped", "ib-card-skipped", Severity::Info, "NCCL cannot open a network card, and goes on without it"},
    {"driver-too-old", "driver-calls-missing", Severity::Info,
     "NCCL cannot load some of the driver's functions, and goes on without them"},
    {"topology-file", "topology-file-unread", Severity::Warning,
     "NCCL cannot open its topology file, and may choose slow paths without it"},
    {"ib-link", "ib-failover", Severity::Warning, "an RDMA port failed, and NCCL moved its traffic to another"},
    {"nccl-version-differs", "ras-version", Severity::Warning, "NCCL's RAS found a process with another NCCL version"},
});
// clang-format on

Candidates noteOf(const NcclNote& row, const LogFacts& logs) {
  Candidates findings = blame(logs, {row.sign}, Confidence::Likely, row.title);
  for (Candidate& finding : findings) finding.severity = row.severity;
  return findings;
}

}  // namespace
}  // namespace logs

Detectors ncclNoteDetectors() {
  Detectors detectors;
  for (const logs::NcclNote& row : logs::kNcclNotes)
    detectors.push_back(
        logs::inAnalysis(row.cause, [&row](const LogFacts& facts) { return logs::noteOf(row, facts); }));
  return detectors;
}

}  // namespace ncclprobe::diagnosis
