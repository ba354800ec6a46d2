#include "model/wording.hpp"

#include <fmt/core.h>

#include <cstring>

#include "base/text.hpp"
#include "model/process.hpp"
#include "model/step.hpp"

namespace ncclprobe {

std::string describeRanks(const std::vector<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + formatRanges(ranks, 6);
}

std::string describeNic(const Nic& nic) {
  const std::string card = nic.port > 1 ? nic.device + ":" + std::to_string(nic.port) : nic.device;
  return nic.device.empty() ? nic.host : nic.host.empty() ? card : card + " on " + nic.host;
}

std::string describeSize(uint64_t bytes) { return bytes < 1024 ? counted(bytes, "byte") : formatSize(bytes); }

std::string describe(Confidence confidence) {
  return confidence == Confidence::Suspect ? "suspected" : name(confidence);
}

std::string formatRate(double gbps) { return fmt::format("{:.{}f} GB/s", gbps, gbps < 1 ? 3 : 1); }

std::string formatNcclVersion(int code) {
  const int major = code < 10000 ? 1000 : 10000;  // the encoding changed in 2.9
  return fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

std::string formatCudaVersion(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

std::string exportCommand(const Settings& settings) {
  std::string exports;
  std::string unsets;
  for (const auto& [key, value] : settings) {
    (value ? exports : unsets) += " " + shellQuote(key) + (value ? "=" + shellQuote(*value) : "");
  }
  if (exports.empty()) return unsets.empty() ? "" : "unset" + unsets;
  return "export" + exports + (unsets.empty() ? "" : "; unset" + unsets);
}

std::string describe(const ExitStatus& status) {
  return status.signal != 0 ? fmt::format("signal {} ({})", status.signal, strsignal(status.signal))
                            : fmt::format("exit code {}", status.code);
}

std::string describe(const Step& step) {
  if (step.activity != Activity::Collective) return fmt::format("{}, {}", name(step.activity), name(step.phase));
  return fmt::format("{} of {}, {}", name(step.collective), describeSize(step.bytes), name(step.phase));
}

}  // namespace ncclprobe
