#include <fmt/core.h>

#include <functional>
#include <utility>

#include "base/text.hpp"
#include "model/host_list.hpp"
#include "report/fleet/fleet_views.hpp"
#include "report/fleet/fleet_wording.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kColumnsBesideHost = 62;
constexpr size_t kHostColumns = 18;
constexpr size_t kAllRowsUpTo = 20;
constexpr size_t kMostRows = 12;
constexpr size_t kMostSharedRemarks = 4;

/// Wraps the text after its lead. A word that is longer than a line, such as a list of hosts, is broken.
std::string wrapped(std::string lead, std::string_view text, size_t mostLines, size_t width) {
  const size_t room = width - lead.size();
  const std::string safe = printable(text);
  std::string_view rest = safe;
  std::string lines;
  for (size_t line = 1; rest.size() > room && line < mostLines; ++line) {
    size_t end = rest.rfind(' ', room);
    if (end == std::string_view::npos) end = rest.find_last_of(",/", room - 1) + 1;
    if (end == 0) end = shortened(rest, room).size() - 3;  // This is between two characters.
    lines += lead + std::string(rest.substr(0, end)) + "\n";
    rest = trim(rest.substr(end));
    lead.assign(lead.size(), ' ');
  }
  return lines + lead + shortened(rest, room) + "\n";
}

std::string rateColumn(const std::optional<ComparedRate>& rate) {
  if (!rate) return fmt::format("{:>5}{:6}", "-", "");
  constexpr std::array kMarks{' ', ' ', '~', '!'};
  return fmt::format("{:>5} {:>4}{}", briefRate(rate->gbps), rate->share ? briefShare(*rate->share) : "?",
                     kMarks.at(static_cast<size_t>(rate->standing)));
}

class FleetText {
 public:
  FleetText(const Fleet& fleet, const Screen& screen) : fleet_(fleet), screen_(screen), everything_(screen.verbose) {}

  std::string text() {
    if (fleet_.simulated)
      text_ += paragraph("", fmt::format("{}, and nothing below describes real hardware", kSimulatedLabel), 2);
    text_ += screen_.paint(Ink::Bold, paragraph("", fleetHeadline(fleet_), 2)) + "\n";
    const size_t shown = rowsToShow();
    if (shown > 0) addTable(shown);
    for (Status status : {Status::Failed, Status::Degraded, Status::Untested, Status::Healthy}) {
      addHosts(shown == 0 ? "Hosts" : "Also", name(status),
               [&](const HostRow& row) { return &row >= fleet_.hosts.data() + shown && row.status == status; });
    }
    addHosts("Stale", "with an old result", [](const HostRow& row) { return row.stale; });
    addHosts("Blamed", "blamed earlier, and cleared since",
             [](const HostRow& row) { return row.blamed > 0 && row.status == Status::Healthy; });
    addHosts("Speed", "not compared in every rate", [](const HostRow& row) {
      const bool anyCompared = row.has(Standing::Usual) || row.has(Standing::Unclear);
      return row.status == Status::Healthy && (!anyCompared || row.has(Standing::NotCompared));
    });
    addShared("Odd", sharedOddities(fleet_));
    addShared("Changed", sharedChanges(fleet_));
    if (!fleet_.unread.empty())
      addLine("Unread", counted(fleet_.unread.size(), "file") + " could not be used, so hosts may be missing");
    if (cut_) addLine("More", "--all prints everything, and --out writes it as a page");
    addExclude();
    return std::move(text_);
  }

 private:
  [[nodiscard]] size_t limit(size_t most) const { return everything_ ? SIZE_MAX : most; }

  /// `mostLines` holds at 80 columns, and a narrower screen gets twice as many.
  [[nodiscard]] std::string paragraph(const std::string& lead, std::string_view text, size_t mostLines) const {
    const bool more = screen_.width < Screen{}.width && mostLines != SIZE_MAX;
    return wrapped(lead, text, more ? 2 * mostLines : mostLines, screen_.width);
  }

  /// A narrow screen loses the last two columns. The lines below the table still name stale and blamed hosts.
  [[nodiscard]] std::string lastColumns(size_t hostWidth, const std::string& blamed, const std::string& age) const {
    return hostWidth + kColumnsBesideHost > screen_.width ? "" : fmt::format(" {:>6} {:>9}", blamed, age);
  }

  size_t rowsToShow() {
    const std::vector<HostRow>& rows = fleet_.hosts;
    if (rows.size() <= limit(kAllRowsUpTo)) return rows.size();
    cut_ = true;
    const auto fine = [](const HostRow& row) { return row.status == Status::Healthy && !row.has(Standing::Unclear); };
    return std::min<size_t>(kMostRows, std::ranges::find_if(rows, fine) - rows.begin());
  }

  void addTable(size_t shown) {
    const auto rows = firstOf(fleet_.hosts, shown);
    size_t width = 4;
    for (const HostRow& row : rows)
      width = std::max(width, std::min(printable(hostLabel(fleet_, row)).size(), kHostColumns));
    text_ += fmt::format("{:<{}} {:<8} {:>10}  {:>10}  {:>10} {}\n", "Host", width, "State", kRateTitles[0],
                         kRateTitles[1], kRateTitles[2], lastColumns(width, "Blamed", "Age"));
    for (const HostRow& row : rows) addRow(row, width);
    const auto any = [&](Standing standing) {
      return std::ranges::any_of(rows, [&](const HostRow& row) { return row.has(standing); });
    };
    std::string legend = "Rates are in GB/s, and as a share of the median of similar hosts.";
    if (any(Standing::Slow)) legend += " ! is slow.";
    if (any(Standing::Unclear)) legend += " ~ is low, but may be noise.";
    if (any(Standing::NotCompared)) legend += " ? is not compared.";
    text_ += paragraph("", legend, 3) + "\n";
  }

  void addRow(const HostRow& row, size_t width) {
    std::string label = printable(hostLabel(fleet_, row));
    if (label.size() > width) text_ += paragraph("", std::exchange(label, ""), limit(2));
    const std::string blamed = row.blamed == 0 ? "-" : fmt::format("{}/{}", row.blamed, row.runs);
    text_ += fmt::format(
        "{:<{}} {} {} {} {}{}\n", label, width,
        screen_.paint(inkOf(row.status), fmt::format("{:<8}", stateWord(row.status))),
        rateColumn(row.rates[RateKind::PeerCopy]), rateColumn(row.rates[RateKind::Card]),
        rateColumn(row.rates[RateKind::Allreduce]),
        lastColumns(width, blamed.size() > 6 ? std::to_string(row.blamed) : blamed, shortened(ageOf(fleet_, row), 9)));
    if (!row.why.empty() && (row.status != Status::Healthy || everything_))
      text_ += paragraph("    ", row.why, limit(2));
    for (const std::string& remark : firstOf(row.remarks, limit(2))) text_ += paragraph("    ", remark, limit(2));
    cut_ = cut_ || row.remarks.size() > limit(2);
    if (everything_ && row.status != Status::Healthy) text_ += paragraph("    ", "see " + row.report, SIZE_MAX);
  }

  void addLine(std::string_view label, const std::string& text, size_t mostLines = 2) {
    const bool again = std::exchange(lastLabel_, label) == label;
    text_ += paragraph(fmt::format("{:<9}", again ? "" : label), text, limit(mostLines));
  }

  void addHosts(std::string_view label, const std::string& what, const std::function<bool(const HostRow&)>& counts) {
    std::vector<std::string> hosts;
    for (const HostRow& row : fleet_.hosts) {
      if (counts(row)) hosts.push_back(hostLabel(fleet_, row));
    }
    if (!hosts.empty())
      addLine(label, fmt::format("{} {}: {}", counted(hosts.size(), "host"), what, slurmHostList(hosts)));
  }

  void addShared(std::string_view label, const std::vector<SharedRemark>& remarks) {
    const auto shown = firstOf(remarks, limit(kMostSharedRemarks));
    for (const SharedRemark& remark : shown)
      addLine(label, fmt::format("{}: {}", shortened(slurmHostList(remark.hosts), limit(40)), remark.text));
    if (shown.size() == remarks.size()) return;
    addLine(label, fmt::format("and {} more", remarks.size() - shown.size()));
    cut_ = true;
  }

  void addExclude() {
    if (fleet_.exclude.empty()) return addLine("Exclude", "none: no host has been singled out");
    text_ += fmt::format("Exclude  {}--exclude={}\n", fleet_.simulated ? "SIMULATED: " : "", fleet_.exclude);
  }

  const Fleet& fleet_;
  Screen screen_;
  bool everything_;
  std::string text_;
  std::string_view lastLabel_;
  bool cut_ = false;
};

}  // namespace

std::string fleetText(const Fleet& fleet, const Screen& screen) { return FleetText(fleet, screen).text(); }

}  // namespace ncclprobe::report
