#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "inventory/parts.hpp"
#include "knowledge/xids.hpp"

namespace ncclprobe::inventory {
namespace {

constexpr size_t kMostXids = 16;
constexpr size_t kLongestXidText = 160;

/// The open and the proprietary module word this line differently; in both the version is its first dotted number.
std::string versionInBanner(const std::string& banner) {
  for (const auto& word : words(banner.substr(0, banner.find('\n')))) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return {};
}

/// "4,1290,86400000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=...": the third field is microseconds since boot.
std::optional<Xid> parseXid(const std::string& record, double uptime) {
  constexpr std::string_view kMark = "NVRM: Xid (";
  const size_t mark = record.find(kMark);
  const size_t close = record.find("): ", mark);
  if (close == std::string::npos) return std::nullopt;
  const auto fields = split(record.substr(0, mark), ',');
  const auto stamp = fields.size() > 2 ? parseNumber<int64_t>(fields[2]) : std::nullopt;
  const auto code = parseNumber<int>(record.substr(close + 3, record.find(',', close) - close - 3));
  if (!stamp || !code) return std::nullopt;
  std::string pci = lowerCase(record.substr(mark + kMark.size(), close - mark - kMark.size()));
  if (pci.starts_with("pci:")) pci.erase(0, 4);
  return Xid{.code = *code,
             .pci = pci.substr(0, pci.find_first_of(" .")) + ".0",
             .age_seconds = std::max(0.0, uptime - static_cast<double>(*stamp) / 1e6),
             .text = record.substr(mark, kLongestXidText),
             .nonfatal = contains(record, "Nonfatal")};
}

std::optional<double> readUptime(const SystemFiles& files) {
  const auto clock = words(files.read("/proc/uptime").value_or(""));
  return clock.empty() ? std::nullopt : parseNumber<double>(clock.front());
}

std::optional<std::vector<Xid>> readXids(const SystemFiles& files, std::optional<double> uptime) {
  const auto log = files.read("/dev/kmsg");
  if (!log || !uptime) return std::nullopt;
  std::map<std::tuple<std::string, int, bool>, Xid> latest;
  for (const std::string& record : split(*log, '\n')) {
    if (const auto xid = parseXid(record, *uptime)) latest[{xid->pci, xid->code, xid->nonfatal}] = *xid;
  }
  std::vector<Xid> xids;
  xids.reserve(latest.size());
  for (auto& [key, xid] : latest) xids.push_back(std::move(xid));
  std::ranges::sort(xids, {}, &Xid::age_seconds);
  // Hardware faults come first, so that the limit drops only the Xids of applications and of clean-up.
  std::ranges::stable_sort(
      xids, {}, [](const Xid& xid) { return std::pair(!knowledge::pointsToHardware(xid.code), xid.nonfatal); });
  xids.resize(std::min(xids.size(), kMostXids));
  return xids;
}

/// Returns nothing if process 1 is invisible, because other users' processes are then hidden.
std::optional<bool> fabricManagerRuns(const SystemFiles& files) {
  if (!files.read("/proc/1/comm")) return std::nullopt;
  return std::ranges::any_of(files.list("/proc"), [&](const std::string& pid) {
    return parseNumber<int>(pid) &&
           files.read(fmt::format("/proc/{}/comm", pid)).value_or("").starts_with("nv-fabricman");
  });
}

}  // namespace

void addDriverFacts(HostFacts& host, const SystemFiles& files) {
  const std::string banner = files.read("/proc/driver/nvidia/version").value_or("");
  host.kernel_module = files.read("/sys/module/nvidia/version").value_or(versionInBanner(banner));
  host.open_kernel_module = contains(banner, "Open Kernel Module");
  host.uptime_seconds = readUptime(files);
  host.xids = readXids(files, host.uptime_seconds);
  host.nvswitches = static_cast<int>(files.list("/proc/driver/nvidia-nvswitch/devices").size());
  if (host.nvswitches > 0 && host.platform.container.empty()) host.fabric_manager = fabricManagerRuns(files);
  const std::string channels = "/dev/nvidia-caps-imex-channels/";
  host.imex_channel = std::ranges::any_of(
      files.list(channels), [&](const std::string& name) { return static_cast<bool>(files.open(channels + name)); });
}

}  // namespace ncclprobe::inventory
