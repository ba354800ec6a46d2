#include "report/fleet/fleet_wording.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "base/utc.hpp"

namespace ncclprobe::report {
namespace {

template <typename Item>
std::vector<SharedRemark> groupedByText(const Fleet& fleet, std::vector<Item> HostRow::*items,
                                        std::string (*describeOne)(const Item&)) {
  std::map<std::string, std::vector<std::string>> hostsByText;
  for (const HostRow& row : fleet.hosts) {
    for (const Item& item : row.*items) hostsByText[describeOne(item)].push_back(hostLabel(fleet, row));
  }
  std::vector<SharedRemark> remarks;
  remarks.reserve(hostsByText.size());
  for (auto& [text, hosts] : hostsByText) remarks.push_back({text, std::move(hosts)});
  return remarks;
}

size_t hostCount(const SharedRemark& remark) { return remark.hosts.size(); }

}  // namespace

std::string fleetHeadline(const Fleet& fleet) {
  if (fleet.hosts.empty()) return "No host was found";
  std::vector<std::string> counts;
  for (Status status : {Status::Failed, Status::Degraded, Status::Untested, Status::Healthy}) {
    if (const auto count = std::ranges::count(fleet.hosts, status, &HostRow::status))
      counts.push_back(fmt::format("{} {}", count, name(status)));
  }
  return fmt::format("{} in {}: {}", counted(fleet.hosts.size(), "host"), counted(fleet.reports, "report"),
                     join(counts, ", "));
}

std::string hostLabel(const Fleet& fleet, const HostRow& row) {
  return row.host + (row.simulated && !fleet.simulated ? " (simulated)" : "") + (row.redacted ? " (alias)" : "");
}

std::string stateWord(Status status) {
  constexpr std::array kWords{"healthy", "DEGRADED", "FAILED", "UNTESTED"};
  return kWords.at(exitCode(status));
}

std::string briefRate(double gbps) {
  if (gbps >= 99'999) return "huge";
  return fmt::format("{:.{}f}", gbps, gbps >= 99.9 ? 0 : gbps >= 9.99 ? 1 : gbps >= 1 ? 2 : 3);
}

std::string briefShare(double share) { return fmt::format("{:.0f}%", std::min(100 * share, 999.0)); }

std::string ageOf(const Fleet& fleet, const HostRow& row) {
  const auto now = parseUtc(fleet.created);
  const auto then = parseUtc(row.created);
  return now && then ? describeSpan(Seconds(std::max(0.0, std::difftime(*now, *then)))) : "?";
}

std::string describeOddity(const Oddity& oddity) {
  return fmt::format("{} is {}, where {} similar hosts have {}", oddity.what, oddity.value, oddity.usual_hosts,
                     oddity.usual == "unset" ? "it unset" : oddity.usual);
}

std::string describeChange(const HostChange& change) {
  return fmt::format("{} changed from {} to {}", change.what, change.before, change.after);
}

std::vector<SharedRemark> sharedOddities(const Fleet& fleet) {
  std::vector<SharedRemark> remarks = groupedByText(fleet, &HostRow::odd, describeOddity);
  std::ranges::stable_sort(remarks, {}, hostCount);
  return remarks;
}

std::vector<SharedRemark> sharedChanges(const Fleet& fleet) {
  std::vector<SharedRemark> remarks = groupedByText(fleet, &HostRow::changes, describeChange);
  std::ranges::stable_sort(remarks, std::greater(), hostCount);
  return remarks;
}

}  // namespace ncclprobe::report
