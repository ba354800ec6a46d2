#include "report/system_facts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "model/wording.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostValues = 4;
constexpr size_t kMostValueBytes = 400;

class FactList {
 public:
  /// An empty value means that it is unknown.
  void add(Topic topic, const std::string& label, Holder holder, const std::string& who, const std::string& value) {
    everyone_[holder].insert(who);
    if (value.empty()) return;
    const auto [entry, added] = index_.try_emplace(label, facts_.size());
    if (added) facts_.push_back({topic, label, holder});
    facts_[entry->second].values.try_emplace(who, value);
  }

  std::vector<Fact> finish() {
    for (Fact& fact : facts_) {
      for (const std::string& who : everyone_[fact.holder]) fact.values.try_emplace(who, absentValue(fact.topic));
    }
    std::ranges::stable_sort(facts_, {}, &Fact::topic);
    return std::move(facts_);
  }

 private:
  std::vector<Fact> facts_;
  std::map<std::string, size_t> index_;
  std::map<Holder, std::set<std::string>> everyone_;
};

/// Gives "7 x a, 1 x b". Items that `describeOne` describes as "" are left out.
template <typename Items, typename Describe>
std::string countByKind(const Items& items, Describe describeOne) {
  std::map<std::string, size_t> counts;
  for (const auto& item : items) ++counts[describeOne(item)];
  counts.erase("");
  return join(describeEach(counts, [](const auto& entry) { return fmt::format("{} x {}", entry.second, entry.first); }),
              ", ");
}

std::string environmentOf(const Platform& platform) {
  if (platform.kernel.empty()) return "";
  const std::string machine = platform.virtual_machine ? "virtual machine" : "bare metal (no sign of a hypervisor)";
  return platform.container.empty() ? machine : fmt::format("container ({}) on {}", platform.container, machine);
}

void addHost(FactList& facts, const HostFacts& host) {
  const auto add = [&](Topic topic, const std::string& label, const std::string& value) {
    facts.add(topic, label, Holder::Host, host.name, value);
  };
  add(Topic::Versions, "Driver", host.kernel_module + (host.open_kernel_module ? " (open module)" : ""));
  add(Topic::Versions, "Kernel", host.platform.kernel);
  for (const Library& library : host.libraries)  // A job finds the first library of each name.
    add(Topic::Libraries, library.name, std::string(trim(library.version + " " + library.path)));
  add(Topic::Hardware, "GPUs",
      countByKind(host.gpus, [](const GpuFacts& gpu) { return gpu.lost.empty() ? gpu.name : "lost"; }));
  add(Topic::Versions, "VBIOS", countByKind(host.gpus, [](const GpuFacts& gpu) { return gpu.vbios; }));
  add(Topic::Versions, "RDMA firmware", countByKind(host.rdma.ports, [](const IbPort& port) {
        return port.firmware.empty() ? "" : std::string(trim(port.model + " " + port.firmware));
      }));
  add(Topic::Hardware, "MIG", countByKind(host.gpus, [](const GpuFacts& gpu) {
        return !gpu.mig ? "" : *gpu.mig ? "on" : "off";
      }));
  add(Topic::Hardware, "NVLink", countByKind(host.gpus, [](const GpuFacts& gpu) {
        const NvLinks& links = gpu.nvlinks;
        const bool none = links.active == 0 && links.inactive == 0;
        return none ? "" : fmt::format("({} up, {} down)", links.active, links.inactive);
      }));
  add(Topic::Hardware, "PCIe width", countByKind(host.pci, [](const PciDevice& device) {
        const bool known = device.kind != PciKind::Bridge && device.width > 0;
        return known ? fmt::format("{} with {} of {} lanes", name(device.kind), device.width, device.max_width) : "";
      }));
  add(Topic::Hardware, "RDMA ports", countByKind(host.rdma.ports, [](const IbPort& port) {
        return fmt::format("{} {} {:g} Gb/s", port.roce ? "RoCE" : "InfiniBand", port.state, port.gbits);
      }));
  add(Topic::Hardware, "CPU", host.platform.cpu);
  add(Topic::Platform, "Board", host.platform.board);
  add(Topic::Platform, "BIOS", host.platform.bios);
  add(Topic::Platform, "Environment", environmentOf(host.platform));
  add(Topic::Platform, "IOMMU of GPUs", countByKind(host.pci, [](const PciDevice& device) {
        return device.kind != PciKind::Gpu ? "" : device.iommu.empty() ? "off or hidden" : device.iommu;
      }));
  add(Topic::Platform, "IOMMU boot options", host.platform.iommu_options);
  add(Topic::Platform, "ACS on bridges", countByKind(host.pci, [](const PciDevice& device) {
        return !device.acs ? "" : device.redirects() ? "redirects" : "off";
      }));
  add(Topic::Platform, "/dev/shm", host.shm_bytes ? formatSize(*host.shm_bytes) : "");
  if (host.fabric_manager) add(Topic::Platform, "Fabric Manager", *host.fabric_manager ? "runs" : "does not run");
  if (!host.rdma.ports.empty()) add(Topic::Platform, "nvidia-peermem", host.rdma.peermem ? "loaded" : "not loaded");
}

void addRank(FactList& facts, const RankFacts& rank) {
  const Identity& identity = rank.identity;
  const std::string who = std::to_string(rank.rank);
  const auto add = [&](Topic topic, const std::string& label, const std::string& value) {
    facts.add(topic, label, Holder::Rank, who, value);
  };
  add(Topic::Versions, "NCCL", identity.nccl_version > 0 ? formatNcclVersion(identity.nccl_version) : "");
  add(Topic::Versions, "CUDA of the driver", identity.cuda_driver > 0 ? formatCudaVersion(identity.cuda_driver) : "");
  add(Topic::Libraries, "NCCL under test", identity.nccl_path);
  add(Topic::Libraries, "Network plugin",
      identity.process.net_plugin == "" ? "none" : identity.process.net_plugin.value_or(""));
  add(Topic::Hardware, "GPU under test", identity.gpu_error ? "none" : identity.gpu_name);
  for (const Environment* settings : {&rank.settings, &identity.process.file_settings}) {
    for (const auto& [key, value] : *settings) add(Topic::Settings, key, value.empty() ? "(empty)" : value);
  }
}

void addLogs(FactList& facts, const LogFacts& logs) {
  const auto add = [&](Topic topic, const std::string& label, const Values& values) {
    const auto seen = describeEach(values, [](const auto& entry) { return entry.first; });
    facts.add(topic, label, Holder::Run, "", join(seen, ", "));
  };
  add(Topic::Versions, "NCCL", logs.values(Trait::NcclVersion));
  add(Topic::Versions, "Driver", logs.values(Trait::Driver));
  add(Topic::Versions, "CUDA of the driver", logs.values(Trait::CudaOfDriver));
  add(Topic::Versions, "CUDA toolkit", logs.values(Trait::CudaToolkit));
  add(Topic::Hardware, "GPU under test", logs.values(Trait::GpuModel));
  add(Topic::Transports, "Transports", logs.values(Trait::Transport));
  add(Topic::Transports, "Network", logs.values(Trait::Network));
  add(Topic::Transports, "Interface", logs.values(Trait::Interface));
  for (const auto& [key, values] : logs.settings) add(Topic::Settings, key, values);
}

}  // namespace

std::vector<Fact> systemFacts(const Evidence& evidence) {
  FactList facts;
  if (!evidence.ranks.empty()) {
    const std::string size =
        counted(evidence.ranks.size(), "rank") + " on " + counted(ranksByHost(evidence.ranks).size(), "host");
    facts.add(Topic::Hardware, "Size", Holder::Run, "", size);
  } else if (evidence.logs) {
    addLogs(facts, *evidence.logs);
  }
  for (const RankFacts& rank : evidence.ranks) addRank(facts, rank);
  for (const HostFacts& host : evidence.hosts) addHost(facts, host);
  if (!evidence.trials.empty()) {
    facts.add(Topic::Transports, "Transports", Holder::Run, "", join(evidence.trials.front().transports, ", "));
    facts.add(Topic::Transports, "Network", Holder::Run, "", join(evidence.trials.front().networks, ", "));
  }
  return facts.finish();
}

std::string absentValue(Topic topic) { return topic == Topic::Settings ? "unset" : "unknown"; }

std::string describeHolders(Holder holder, const std::vector<std::string>& holders) {
  if (holder != Holder::Rank) return holders.size() > 8 ? counted(holders.size(), "host") : describeList(holders, 8);
  std::vector<int> ranks;
  ranks.reserve(holders.size());
  for (const std::string& rank : holders) ranks.push_back(parseNumber<int>(rank).value_or(0));
  return describeRanks(ranks);
}

std::string summary(const Fact& fact) {
  std::map<std::string, std::vector<std::string>> byValue;
  for (const auto& [who, value] : fact.values) byValue[shortened(value, kMostValueBytes)].push_back(who);
  if (byValue.size() == 1) return byValue.begin()->first;
  std::vector<std::pair<std::string, std::vector<std::string>>> groups(byValue.begin(), byValue.end());
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.second.size(); });
  std::vector<std::string> parts;
  for (const auto& [value, holders] : firstOf(groups, kMostValues))
    parts.push_back(fmt::format("{} ({})", value, describeHolders(fact.holder, holders)));
  if (groups.size() > kMostValues) parts.push_back(counted(groups.size() - kMostValues, "other value"));
  return join(parts, "; ");
}

}  // namespace ncclprobe::report
