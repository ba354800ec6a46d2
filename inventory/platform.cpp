#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "inventory/parts.hpp"

namespace ncclprobe::inventory {
namespace {

std::string firmwareText(const SystemFiles& files, std::initializer_list<const char*> names) {
  std::vector<std::string> parts;
  for (const char* name : names) {
    const std::string part = files.read(std::string("/sys/class/dmi/id/") + name).value_or("");
    if (!part.empty()) parts.push_back(part);
  }
  return join(parts, " ");
}

std::string containerKind(const SystemFiles& files) {
  if (files.exists("/var/run/secrets/kubernetes.io") ||
      contains(files.read("/proc/1/cgroup").value_or(""), "kubepods")) {
    return "kubernetes";
  }
  if (files.exists("/.dockerenv")) return "docker";
  if (files.exists("/run/.containerenv")) return "podman";
  if (files.exists("/.singularity.d")) return "apptainer";
  if (contains(files.read("/proc/self/mounts").value_or(""), "overlay / overlay")) return "other";
  return files.read("/run/systemd/container").value_or("");
}

std::vector<NumaNode> numaNodes(const SystemFiles& files) {
  const std::string folder = "/sys/devices/system/node/";
  std::vector<NumaNode> nodes;
  for (const std::string& name : files.list(folder)) {
    const auto id = name.starts_with("node") ? parseNumber<int>(name.substr(4)) : std::nullopt;
    if (!id) continue;
    NumaNode node{.id = *id, .cpus = files.read(folder + name + "/cpulist").value_or("")};
    const auto total =
        words(valueAfter(files.read(folder + name + "/meminfo").value_or(""), "Node " + name.substr(4) + " MemTotal"));
    if (const auto kib = total.empty() ? std::nullopt : parseNumber<uint64_t>(total.front()))
      node.memory_bytes = *kib << 10;
    nodes.push_back(std::move(node));
  }
  return nodes;
}

/// Only the IOMMU's options are kept, because the rest of the command line may hold secrets.
std::string iommuOptions(const SystemFiles& files) {
  auto options = words(files.read("/proc/cmdline").value_or(""));
  std::erase_if(options, [](const std::string& option) {
    const std::string key = option.substr(0, option.find('='));
    return !contains(key, "iommu") && key != "pci" && key != "pcie_acs_override";
  });
  return join(options, " ");
}

}  // namespace

Platform readPlatform(const SystemFiles& files) {
  // Only the first CPU is read, because the kernel is slow to describe them all.
  const std::string cpu = files.readBytes("/proc/cpuinfo", 4096).value_or("");
  const std::string board = firmwareText(files, {"sys_vendor", "product_name"});
  return {.board = board,
          .bios = firmwareText(files, {"bios_version", "bios_date"}),
          .kernel = files.read("/proc/sys/kernel/osrelease").value_or(""),
          .iommu_options = iommuOptions(files),
          .cpu_vendor = valueAfter(cpu, "vendor_id") + valueAfter(cpu, "CPU implementer"),
          .cpu = valueAfter(cpu, "model name"),
          .container = containerKind(files),
          .virtual_machine =
              contains(valueAfter(cpu, "flags"), "hypervisor") || contains(board, "QEMU") || contains(board, "Virtual"),
          .numa = numaNodes(files),
          .numa_calls_denied =
              files.live() && ::syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) != 0 && errno == EPERM,
          .serial = firmwareText(files, {"product_serial"})};
}

}  // namespace ncclprobe::inventory
