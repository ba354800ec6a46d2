#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "inventory/parts.hpp"

namespace ncclprobe::inventory {
namespace {

constexpr size_t kMostPorts = 64;  // a host with SR-IOV can have hundreds
constexpr size_t kMostGids = 32;
constexpr std::string_view kAmazon = "0x1d0f";

/// Returns nothing for an unused entry.
std::optional<std::string> gidAddress(const std::string& text) {
  in6_addr gid{};
  if (::inet_pton(AF_INET6, text.c_str(), &gid) != 1 || text.ends_with(":0000:0000:0000:0000")) return std::nullopt;
  if (!IN6_IS_ADDR_V4MAPPED(&gid)) return text;
  return fmt::format("{}.{}.{}.{}", gid.s6_addr[12], gid.s6_addr[13], gid.s6_addr[14], gid.s6_addr[15]);
}

std::vector<Gid> readGids(const SystemFiles& files, const std::string& port) {
  std::vector<Gid> gids;
  for (int index = 0; gids.size() < kMostGids; ++index) {
    const auto text = files.read(fmt::format("{}/gids/{}", port, index));
    if (!text) break;
    if (const auto address = gidAddress(*text)) {
      gids.push_back({index, files.read(fmt::format("{}/gid_attrs/types/{}", port, index)) == "RoCE v2", *address});
    }
  }
  return gids;
}

IbPort readPort(const SystemFiles& files, const std::string& device, const std::string& number) {
  const std::string card = "/sys/class/infiniband/" + device;
  const std::string folder = card + "/ports/" + number;
  const auto state = words(files.read(folder + "/state").value_or(""));          // "4: ACTIVE"
  const auto rate = words(files.read(folder + "/rate").value_or(""));            // "200 Gb/sec (4X HDR)"
  const auto physical = words(files.read(folder + "/phys_state").value_or(""));  // "5: LinkUp"
  IbPort port{.device = device,
              .port = parseNumber<int>(number).value_or(1),
              .pci = files.resolve(card + "/device").filename(),
              .roce = files.read(folder + "/link_layer") == "Ethernet",
              .efa = files.read(card + "/device/vendor") == kAmazon,
              .state = state.empty() ? "" : state.back(),
              .gbits = rate.empty() ? 0 : parseNumber<double>(rate.front()).value_or(0),
              .link_downed = files.readNumber<uint64_t>(folder + "/counters/link_downed"),
              .symbol_errors = files.readNumber<uint64_t>(folder + "/counters/symbol_error"),
              .physical_state = physical.empty() ? "" : physical.back(),
              .model = files.read(card + "/hca_type").value_or(""),
              .board_id = files.read(card + "/board_id").value_or(""),
              .firmware = files.read(card + "/fw_ver").value_or(""),
              .guid = files.read(card + "/node_guid").value_or("")};
  if (port.roce && port.active()) port.gids = readGids(files, folder);
  if (!port.gids.empty()) {
    port.netdev = files.read(fmt::format("{}/gid_attrs/ndevs/{}", folder, port.gids.back().index)).value_or("");
  } else if (const auto interfaces = files.list(card + "/device/net"); interfaces.size() == 1) {
    port.netdev = interfaces.front();
  }
  if (!port.netdev.empty()) port.mtu = files.readNumber<int>("/sys/class/net/" + port.netdev + "/mtu");
  return port;
}

}  // namespace

Rdma readRdma(const SystemFiles& files) {
  Rdma rdma;
  for (const std::string& device : files.list("/sys/class/infiniband")) {
    for (const std::string& number : files.list("/sys/class/infiniband/" + device + "/ports")) {
      if (rdma.ports.size() < kMostPorts) rdma.ports.push_back(readPort(files, device, number));
    }
  }
  rdma.verbs_devices = std::ranges::any_of(files.list("/dev/infiniband"),
                                           [](const std::string& name) { return name.starts_with("uverbs"); });
  rdma.peermem = files.exists("/sys/module/nvidia_peermem/version") ||
                 files.exists("/sys/kernel/mm/memory_peers/nv_mem/version") ||
                 files.exists("/sys/kernel/mm/memory_peers/nv_mem_nc/version");
  return rdma;
}

std::vector<PortActivity> readPortActivity(const SystemFiles& files) {
  std::vector<PortActivity> ports;
  for (const IbPort& port : readRdma(files).ports) {
    PortActivity& activity = ports.emplace_back(PortActivity{port.device, port.port, port.state});
    for (const std::string_view counter :
         {"counters/link_downed", "counters/symbol_error", "counters/port_rcv_errors", "counters/port_xmit_discards",
          "hw_counters/local_ack_timeout_err", "hw_counters/packet_seq_err", "hw_counters/rnr_nak_retry_err"}) {
      const std::string path = fmt::format("/sys/class/infiniband/{}/ports/{}/{}", port.device, port.port, counter);
      if (const auto count = files.readNumber<uint64_t>(path))
        activity.errors.emplace(counter.substr(counter.find('/') + 1), *count);
    }
  }
  return ports;
}

}  // namespace ncclprobe::inventory
