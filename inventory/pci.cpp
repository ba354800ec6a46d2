#include <algorithm>
#include <map>

#include "inventory/parts.hpp"

namespace ncclprobe::inventory {
namespace {

std::string folderOf(const std::string& address) { return "/sys/bus/pci/devices/" + address; }

/// Walks the extended capabilities. Without root the kernel cuts the file short, and gives no error.
std::optional<int> acsControl(const std::string& config) {
  constexpr size_t kFirstExtended = 0x100;
  constexpr int kAcs = 0x000d;
  if (config.size() < kFirstExtended) return std::nullopt;
  const auto word = [&](size_t at) {
    return static_cast<unsigned char>(config[at]) | static_cast<unsigned char>(config[at + 1]) << 8;
  };
  size_t at = kFirstExtended;
  for (size_t steps = 0; steps < config.size() / 8 && at >= kFirstExtended && at + 8 <= config.size(); ++steps) {
    if (word(at) == kAcs) return word(at + 6);
    at = (word(at + 2) >> 4) & ~3;
  }
  return 0;
}

PciDevice readDevice(const SystemFiles& files, const std::string& address, PciKind kind) {
  const std::string folder = folderOf(address);
  const auto hex = [&](const char* file) { return files.read(folder + file).value_or("").erase(0, 2); };
  const auto lanes = [&](const char* file) {
    const int width = files.readNumber<int>(folder + file).value_or(0);
    return width <= 32 ? width : 0;  // a device that does not answer reads as all ones
  };
  const auto rate = [&](const char* file) {
    const auto parts = words(files.read(folder + file).value_or(""));  // "16.0 GT/s PCIe", or "Unknown"
    return parts.empty() ? 0 : parseNumber<double>(parts.front()).value_or(0);
  };
  PciDevice device{.address = address,
                   .kind = kind,
                   .parent = files.resolve(folder).parent_path().filename(),
                   .id = hex("/vendor") + ":" + hex("/device"),
                   .numa = files.readNumber<int>(folder + "/numa_node").value_or(-1),
                   .width = lanes("/current_link_width"),
                   .max_width = lanes("/max_link_width"),
                   .speed = rate("/current_link_speed"),
                   .max_speed = rate("/max_link_speed")};
  if (kind == PciKind::Bridge) {
    device.acs = acsControl(files.readBytes(folder + "/config").value_or(""));
  } else {
    device.iommu = files.read(folder + "/iommu_group/type").value_or("");
  }
  return device;
}

std::optional<PciKind> kindOf(const SystemFiles& files, const std::string& address, const std::vector<IbPort>& ports) {
  if (std::ranges::count(ports, address, &IbPort::pci) > 0) return PciKind::Nic;
  if (files.read(folderOf(address) + "/vendor") != "0x10de") return std::nullopt;
  const std::string kind = files.read(folderOf(address) + "/class").value_or("");
  if (kind.starts_with("0x03")) return PciKind::Gpu;
  return kind.starts_with("0x0680") ? std::optional(PciKind::NvSwitch) : std::nullopt;
}

}  // namespace

std::vector<PciDevice> readPciTree(const SystemFiles& files, const std::vector<IbPort>& ports) {
  const std::vector<std::string> addresses = files.list("/sys/bus/pci/devices");
  std::map<std::string, PciDevice> tree;
  for (std::string address : addresses) {
    std::optional<PciKind> kind = kindOf(files, address, ports);
    while (kind && !tree.contains(address) && std::ranges::binary_search(addresses, address)) {
      address = tree.emplace(address, readDevice(files, address, *kind)).first->second.parent;
      kind = PciKind::Bridge;
    }
  }
  std::vector<PciDevice> devices;
  devices.reserve(tree.size());
  for (auto& [address, device] : tree) devices.push_back(std::move(device));
  return devices;
}

}  // namespace ncclprobe::inventory
