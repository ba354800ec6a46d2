#include <algorithm>
#include <cmath>

#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostNamedHosts = 36;
constexpr size_t kMostCells = 1536;
constexpr size_t kMostHostsDrawn = 3;
constexpr size_t kMostRanksDrawn = 16;
constexpr size_t kMostLeaves = 40;
constexpr size_t kMostCrossedLinks = 8;
constexpr int kMostDepth = 12;
constexpr double kLevel = 62;
constexpr double kBoxHeight = 36;

struct Node {
  std::string title;
  std::string detail;
  std::string address;
  std::vector<int> ranks;
  bool gpu = false;
  bool acs = false;
  bool bad_card = false;
  std::vector<Node> children;

  [[nodiscard]] int height() const {
    int below = -1;
    for (const Node& child : children) below = std::max(below, child.height());
    return below + 1;
  }
  [[nodiscard]] double slot() const { return gpu ? 92 : bad_card ? 84 : 68; }
};

/// Makes a host's tree. A bridge with one thing behind it is left out, and that thing inherits its ACS mark.
class TreeBuilder {
 public:
  TreeBuilder(const HostFacts& host, const std::vector<const RankFacts*>& ranks, const std::set<Nic>& badCards)
      : host_(host), ranks_(ranks), badCards_(badCards) {
    for (const PciDevice& device : host.pci) {
      if (devices_.emplace(device.address, &device).second) children_[device.parent].push_back(&device);
    }
  }

  Node build() {
    Node root{.title = shortened(host_.name, 16), .detail = "host"};
    for (const auto& [parent, devices] : children_) {
      if (devices_.contains(parent)) continue;
      const int numa = devices.front()->numa;
      Node complex{numa < 0 ? "CPU" : fmt::format("NUMA {}", numa), parent};
      addChildren(complex, parent, 0);
      if (!complex.children.empty()) root.children.push_back(std::move(complex));
    }
    for (const RankFacts* rank : ranks_) {
      if (placed_.contains(rank->rank)) continue;
      root.children.push_back({.detail = rank->identity.gpu_error ? "no GPU" : rank->identity.pci,
                               .address = rank->identity.pci,
                               .ranks = {rank->rank},
                               .gpu = true});
    }
    return root;
  }

 private:
  void addChildren(Node& parent, const std::string& address, int depth) {
    const auto found = children_.find(address);
    if (found == children_.end() || depth > kMostDepth) return;
    for (const PciDevice* device : found->second) {
      if (device->kind != PciKind::Bridge) {
        if (++leaves_ <= kMostLeaves) parent.children.push_back(leaf(*device));
        continue;
      }
      Node bridge{"PCIe switch", device->address};
      addChildren(bridge, device->address, depth + 1);
      if (bridge.children.empty()) continue;
      parent.children.push_back(bridge.children.size() == 1 ? std::move(bridge.children.front()) : std::move(bridge));
      parent.children.back().acs |= device->redirects();
    }
  }

  Node leaf(const PciDevice& device) {
    const bool gpu = device.kind == PciKind::Gpu;
    Node node{.title = gpu                           ? "other GPU"
                       : device.kind == PciKind::Nic ? "NIC"
                                                     : "NVSw",
              .address = device.address,
              .gpu = gpu};
    node.detail = !gpu && device.address.starts_with("0000:") ? device.address.substr(5) : device.address;
    for (const IbPort& port : host_.rdma.ports) {
      if (port.pci != device.address) continue;
      node.title = shortened(port.device, 8);
      node.bad_card |= std::ranges::any_of(
          badCards_, [&](const Nic& nic) { return nic.host == host_.name && nic.device == port.device; });
    }
    for (const RankFacts* rank : ranks_) {
      if (rank->identity.pci == device.address && placed_.insert(rank->rank).second) node.ranks.push_back(rank->rank);
    }
    return node;
  }

  const HostFacts& host_;
  const std::vector<const RankFacts*>& ranks_;
  const std::set<Nic>& badCards_;
  std::map<std::string, const PciDevice*> devices_;
  std::map<std::string, std::vector<const PciDevice*>> children_;
  std::set<int> placed_;
  size_t leaves_ = 0;
};

/// Leaves stand in one row, each parent above the middle of its children, and links hang below the row.
class TreePainter {
 public:
  TreePainter(const Node& root, const Suspects& suspects)
      : suspects_(suspects), floor_(4 + root.height() * kLevel), bottom_(floor_ + kBoxHeight) {
    paint(root, 4);
  }

  void addNvLinks(const HostFacts& host) {
    for (const GpuFacts& gpu : host.gpus) {
      for (const std::string& peer : gpu.nvlinks.peers) {
        if (gpu.pci < peer && byAddress_.contains(gpu.pci) && byAddress_.contains(peer))
          arc("nvlink", byAddress_[gpu.pci] - 14, byAddress_[peer] - 14);
      }
    }
  }

  /// Draws the bad links that lie within this host, and returns them.
  std::vector<Link> addBadLinks() {
    std::vector<Link> within;
    std::set<std::pair<double, double>> arcs;
    for (const Link& link : suspects_.links) {
      if (!byRank_.contains(link[0]) || !byRank_.contains(link[1])) continue;
      within.push_back(link);
      arcs.insert(std::minmax(byRank_[link[0]], byRank_[link[1]]));
    }
    for (const auto& [left, right] : arcs) {
      const double lowest = arc("broken", left, right);
      if (arcs.size() <= kMostCrossedLinks)
        shapes_.add("<text class='bad' x='{:.0f}' y='{:.0f}'>✕</text>", (left + right) / 2, lowest + 4);
    }
    return within;
  }

  [[nodiscard]] Html finish(std::string_view title) const {
    return wideDrawing(std::max(right_ + 30, 150.0), bottom_ + 12, title, shapes_);
  }

 private:
  double paint(const Node& node, double top) {
    std::vector<double> below;
    for (const Node& child : node.children) below.push_back(paint(child, top + kLevel));
    if (below.empty()) {
      right_ += node.slot();
      box(node, right_ - node.slot() / 2, floor_, node.slot() - 8);
      return right_ - node.slot() / 2;
    }
    const double x = (below.front() + below.back()) / 2;
    for (size_t i = 0; i < below.size(); ++i) {
      shapes_.add("<path class='wire' d='M{:.0f} {:.0f}v12H{:.0f}V{:.0f}'/>", x, top + kBoxHeight, below[i],
                  node.children[i].children.empty() ? floor_ : top + kLevel);
    }
    const double span = below.back() - below.front() + node.children.front().slot() - 6;
    box(node, x, top, top < kLevel ? 130 : std::min(100.0, span));
    return x;
  }

  void box(const Node& node, double x, double top, double width) {
    const bool bad =
        node.bad_card || std::ranges::any_of(node.ranks, [&](int rank) { return suspects_.ranks.contains(rank); });
    const char* look = node.ranks.empty() ? "box" : "gpu";
    shapes_.add("<rect class='{}' x='{:.0f}' y='{:.0f}' width='{:.0f}' height='{:.0f}' rx='4'/>",
                bad ? "culprit" : look, x - width / 2, top, width, kBoxHeight);
    shapes_.add("<text x='{:.0f}' y='{:.0f}'>{}{}</text><text class='small' x='{:.0f}' y='{:.0f}'>{}</text>", x,
                top + 15, bad ? "✕ " : "", node.ranks.empty() ? node.title : describeRanks(node.ranks), x, top + 29,
                shortened(node.detail, 14));
    if (node.acs) shapes_.add("<text class='small start' x='{:.0f}' y='{:.0f}'>ACS</text>", x + 4, top - 3);
    byAddress_[node.address] = x;
    for (int rank : node.ranks) byRank_[rank] = x;
  }

  /// Returns its lowest point.
  double arc(std::string_view look, double from, double to) {
    const double y = floor_ + kBoxHeight;
    const double sag = 12 + std::abs(to - from) * 0.15;
    shapes_.add("<path class='{}' d='M{:.0f} {:.0f}Q{:.0f} {:.0f} {:.0f} {:.0f}'/>", look, from, y, (from + to) / 2,
                y + 2 * sag, to, y);
    bottom_ = std::max(bottom_, y + sag);
    return y + sag;
  }

  const Suspects& suspects_;
  double floor_;
  double bottom_;
  double right_ = 22;
  std::map<std::string, double> byAddress_;
  std::map<int, double> byRank_;
  Html shapes_;
};

std::string legend(const HostFacts& host) {
  std::string text = host.pci.empty() ? "Its PCI tree is not known, so only its ranks are drawn." : "Thin lines: PCIe.";
  if (std::ranges::any_of(host.gpus, [](const GpuFacts& gpu) { return !gpu.nvlinks.peers.empty(); }))
    text += " Thick arcs: NVLink.";
  const auto switched =
      std::ranges::count_if(host.gpus, [](const GpuFacts& gpu) { return gpu.nvlinks.to_switches > 0; });
  if (switched > 0) text += fmt::format(" Linked through NVSwitch: {}.", counted(switched, "GPU"));
  if (std::ranges::any_of(host.pci, &PciDevice::redirects)) text += " ACS: the port sends peer traffic up to the CPU.";
  return text;
}

/// Draws one host's PCI tree, with the links between its GPUs. Without a tree, only bad links are worth a drawing.
Html hostDrawing(const Evidence& evidence, const std::string& host, const Suspects& suspects) {
  const HostFacts* found = evidence.findHost(host);
  const HostFacts facts = found == nullptr ? HostFacts{.name = host} : *found;
  const std::vector<const RankFacts*> ranks = suspects.ranksToShow(evidence, host, kMostRanksDrawn);
  TreePainter painter(TreeBuilder(facts, ranks, suspects.nics).build(), suspects);
  painter.addNvLinks(facts);
  const std::vector<Link> bad = painter.addBadLinks();

  if (facts.pci.empty() && bad.empty()) return {};

  std::string caption = legend(facts);
  if (!bad.empty()) caption += " Dashed arcs: bad " + describeLinks(bad) + ".";
  if (std::ranges::any_of(ranks, [&](const RankFacts* rank) { return suspects.ranks.contains(rank->rank); }))
    caption += " ✕ A rank that a finding names.";
  const size_t all = std::ranges::count(evidence.ranks, host, &RankFacts::host);
  if (all > ranks.size()) caption += fmt::format(" Drawn: {} of its {} ranks.", ranks.size(), all);
  return Html("<figure>{}<figcaption><b>{}.</b> {}</figcaption></figure>", painter.finish("Topology of " + host), host,
              caption);
}

Html namedGrid(const Suspects& suspects) {
  Html chips;
  for (const std::string& host : suspects.all_hosts) {
    std::vector<std::string> cards;
    for (const Nic& nic : suspects.nics) {
      if (nic.host == host && !nic.device.empty()) cards.push_back(nic.device);
    }
    const bool bad = suspects.hosts.contains(host);
    chips.add("<span class='{}'>{}{}{}</span>", bad ? "bad" : "", bad ? "✕ " : "", shortened(host, 64),
              cards.empty() ? "" : ": " + describeList(cards));
  }
  return Html("<div class='chips hosts'>{}</div>", chips);
}

Html denseGrid(const Suspects& suspects, size_t hostsPerCell) {
  const std::vector<std::string>& hosts = suspects.all_hosts;
  Html cells;
  for (size_t first = 0; first < hosts.size(); first += hostsPerCell) {
    const auto members = firstOf(std::span(hosts).subspan(first), hostsPerCell);
    const auto bad = std::ranges::find_if(members, [&](const auto& host) { return suspects.hosts.contains(host); });
    cells += bad == members.end() ? Html("<span title='{}'></span>", hosts[first])
                                  : Html("<span class='bad' title='{}'>✕</span>", *bad);
  }
  return Html("<div class='squares'>{}</div>", cells);
}

Html hostGrid(const Evidence& evidence, const Suspects& suspects) {
  const size_t count = suspects.all_hosts.size();
  const size_t hostsPerCell = (count + kMostCells - 1) / kMostCells;
  std::string caption = counted(count, "host");
  if (count > kMostNamedHosts) caption += ", " + counted(hostsPerCell, "host") + " to a square";
  caption += suspects.hosts.empty()
                 ? ". No finding names a host."
                 : ". ✕ Named by a finding: " + describeList({suspects.hosts.begin(), suspects.hosts.end()}, 12) + ".";
  std::vector<std::string> paths;
  for (const Link& link : suspects.links) {
    const auto ends = evidence.hostsOf({link[0], link[1]});
    if (ends.size() == 2)
      paths.push_back(fmt::format("{} (rank {}) → {} (rank {})", ends[0], link[0], ends[1], link[1]));
  }
  for (const BlockedPath& path : evidence.network.blocked)
    paths.push_back(fmt::format("{} → {} ({})", path.from, path.to, name(path.result)));
  if (!paths.empty()) caption += " Bad paths between hosts: " + describeList(paths, 6) + ".";
  return Html("<figure>{}<figcaption>{}</figcaption></figure>",
              count > kMostNamedHosts ? denseGrid(suspects, hostsPerCell) : namedGrid(suspects), caption);
}

}  // namespace

Html topologySection(const Report& report, const Suspects& suspects) {
  const Evidence& evidence = report.evidence;
  Html html = suspects.all_hosts.size() > 1 ? hostGrid(evidence, suspects) : Html();
  if (evidence.ranks.empty()) return html;
  const std::vector<std::string> hosts = suspects.hostsByInterest();
  for (const std::string& host : firstOf(hosts, std::clamp<size_t>(suspects.hosts.size(), 1, kMostHostsDrawn)))
    html += hostDrawing(evidence, host, suspects);
  return html;
}

}  // namespace ncclprobe::report
