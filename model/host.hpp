#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "base/names.hpp"

// What preflight reads on a host. An empty optional or string means "could not be read", never "fine".
namespace ncclprobe {

struct GpuProcess {
  int pid = 0;
  std::string name;  ///< Empty when the process is in another PID namespace.
  uint64_t memory_bytes = 0;
};

struct NvLinks {
  int active = 0;
  int inactive = 0;  ///< Normal without a bridge, and on a GPU that was passed through alone.
  int to_switches = 0;
  double gbps = 0;                 ///< What the active links are rated for together, in GB/s one way; 0 if unknown.
  std::vector<std::string> peers;  ///< The PCI addresses of the GPUs that it is linked to directly.
};

enum class ComputeMode { Unknown, Shared, Exclusive, Prohibited };
NCCLPROBE_NAMES(ComputeMode, "unknown", "shared", "exclusive", "prohibited");

enum class Virtualization { Unknown, None, Passthrough, Vgpu };
NCCLPROBE_NAMES(Virtualization, "unknown", "none", "passthrough", "vgpu");

/// The state of a GPU's registration with Fabric Manager.
enum class FabricState { Unknown, Unsupported, NotStarted, InProgress, Ready, Failed };
NCCLPROBE_NAMES(FabricState, "unknown", "unsupported", "not-started", "in-progress", "ready", "failed");

struct GpuFacts {
  int index = 0;  ///< NVML's index, which ignores CUDA_VISIBLE_DEVICES.
  std::string name;
  std::string uuid;
  std::string pci;                    ///< "0000:3b:00.0"
  std::vector<GpuProcess> processes;  ///< The processes that compute on it.
  bool processes_unknown = false;
  std::optional<int> mps_clients;  ///< How many processes compute on it through an MPS server.
  std::string lost;                ///< NVML's words, if the GPU does not answer.
  std::optional<bool> mig;
  std::vector<std::string> mig_devices;  ///< "MIG-…"
  ComputeMode compute_mode = ComputeMode::Unknown;
  Virtualization virtualization = Virtualization::Unknown;
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> free_bytes;
  std::optional<uint64_t> ecc_errors;  ///< The uncorrected errors since the driver was loaded.
  bool remap_pending = false;          ///< A bad memory row waits for a reset.
  bool remap_failed = false;
  NvLinks nvlinks;
  FabricState fabric = FabricState::Unknown;
  bool multi_node_nvlink = false;
  std::string nvlink_domain;  ///< Its cluster's UUID and its clique. NVLink joins hosts only within one domain.
  std::string serial;         ///< As printed on the board. GeForce cards have none.
  std::string part_number;
  std::string vbios;
  std::string inforom;  ///< The version of its image.

  [[nodiscard]] bool migWithoutDevices() const { return mig == true && mig_devices.empty(); }
};

struct Xid {
  int code = 0;
  std::string pci;
  double age_seconds = 0;
  std::string text;
  bool nonfatal = false;  ///< The driver says that the link has recovered.
};

enum class PciKind { Bridge, Gpu, Nic, NvSwitch };
NCCLPROBE_NAMES(PciKind, "bridge", "gpu", "nic", "nvswitch");

/// A GPU, an RDMA NIC, an NVSwitch, or a bridge above one of them.
struct PciDevice {
  std::string address;
  PciKind kind = PciKind::Bridge;
  std::string parent;  ///< The bridge above it, or its root complex: "pci0000:3a".
  std::string id;      ///< Vendor and device: "10de:20b5".
  int numa = -1;
  int width = 0;  ///< Lanes in use; 0 if unknown.
  int max_width = 0;
  double speed = 0;  ///< GT/s for each lane; 0 if unknown. An idle GPU lowers it to save power.
  double max_speed = 0;
  std::string iommu;       ///< Its group's type: "DMA", "DMA-FQ", "identity". Empty if off or hidden.
  std::optional<int> acs;  ///< A bridge's ACS control word, 0 if it has none. Only root can read it.

  [[nodiscard]] bool translated() const { return iommu.starts_with("DMA"); }
  /// Whether ACS sends peer requests or completions up to the CPU.
  [[nodiscard]] bool redirects() const { return (acs.value_or(0) & 0x0c) != 0; }
};

struct NumaNode {
  int id = 0;
  std::string cpus;  ///< "0-15,32-47"
  std::optional<uint64_t> memory_bytes;
};

struct Platform {
  std::string board;  ///< Vendor and product.
  std::string bios;   ///< Version and date.
  std::string kernel;
  std::string iommu_options;  ///< From the kernel's command line.
  std::string cpu_vendor;
  std::string cpu;
  std::string container;  ///< "docker", "kubernetes"...; empty if there is no sign of one.
  bool virtual_machine = false;
  std::vector<NumaNode> numa;
  bool numa_calls_denied = false;  ///< get_mempolicy is refused, as by Docker's default profile.
  std::string serial;              ///< The server's. Only root can read it.
};

struct Gid {
  int index = 0;
  bool roce_v2 = false;
  std::string address;  ///< "10.0.0.1" for an IPv4 one; else as sysfs spells it.

  [[nodiscard]] bool ipv4() const { return address.find(':') == std::string::npos; }
  [[nodiscard]] bool linkLocal() const { return address.starts_with("fe80"); }
  [[nodiscard]] bool routable() const { return roce_v2 && !linkLocal(); }
  /// Whether two cards could talk with these.
  [[nodiscard]] bool sameKindAs(const Gid& other) const {
    return roce_v2 == other.roce_v2 && ipv4() == other.ipv4() && linkLocal() == other.linkLocal();
  }
};

struct IbPort {
  std::string device;  ///< "mlx5_0"
  int port = 1;
  std::string pci;
  bool roce = false;
  bool efa = false;   ///< AWS's adapter is neither InfiniBand nor RoCE, so NCCL needs a plugin for it.
  std::string state;  ///< "ACTIVE", "DOWN", "INIT"
  double gbits = 0;
  std::string netdev;
  std::optional<int> mtu;  ///< The MTU of that interface.
  std::vector<Gid> gids;   ///< RoCE only.
  std::optional<uint64_t> link_downed;
  std::optional<uint64_t> symbol_errors;
  std::string physical_state;  ///< "LinkUp", "Polling", "Disabled"
  std::string model;           ///< "MT4129"
  std::string board_id;        ///< "MT_0000000838", which names the firmware that fits the card.
  std::string firmware;
  std::string guid;  ///< The card's node GUID.

  [[nodiscard]] bool active() const { return state == "ACTIVE"; }
};

struct Rdma {
  std::vector<IbPort> ports;
  bool verbs_library = false;
  bool verbs_devices = false;  ///< /dev/infiniband/uverbs*
  bool peermem = false;        ///< nvidia-peermem or nv_peer_mem is loaded.
};

enum class LibraryOrigin { Preload, Python, LibraryPath, Conda, System };
NCCLPROBE_NAMES(LibraryOrigin, "LD_PRELOAD", "python", "LD_LIBRARY_PATH", "conda", "system");

struct Library {
  std::string name;     ///< The file's name up to ".so": "libnccl", "libcudart", "libcudnn_ops", "libcuda".
  std::string path;     ///< With links resolved.
  int soname = 0;       ///< The number after ".so."
  std::string version;  ///< "2.27.7", from its file name or its package.
  LibraryOrigin origin = LibraryOrigin::System;
};

struct HostFacts {
  std::string name;
  std::vector<std::string> nvidia_pci;  ///< NVIDIA GPUs on the PCI bus, with or without a driver.
  std::optional<double> uptime_seconds;
  std::string kernel_module;  ///< Its version, "550.90.07".
  bool open_kernel_module = false;
  std::string nvml_error;
  bool nvml_mismatch = false;  ///< NVML's version is not that of the kernel module.
  bool nvml_hung = false;
  std::vector<GpuFacts> gpus;
  std::optional<std::vector<Xid>> xids;  ///< The latest of each kind on each GPU.
  int nvswitches = 0;                    ///< The switches that this host's driver manages.
  std::optional<bool> fabric_manager;    ///< Whether it runs; unknown from inside a container.
  bool imex_channel = false;             ///< Whether an IMEX channel can be opened.
  std::optional<uint64_t> shm_bytes;
  std::optional<uint64_t> shm_free_bytes;
  std::vector<PciDevice> pci;  ///< Sorted by address.
  Platform platform;
  Rdma rdma;
  std::string python;              ///< The folder of the Python environment that was searched.
  std::vector<Library> libraries;  ///< In the order in which the user's job would find them.

  [[nodiscard]] const PciDevice* findPci(std::string_view address) const;
  /// The bridges above a device, the nearest first.
  [[nodiscard]] std::vector<const PciDevice*> bridgesAbove(std::string_view address) const;
  [[nodiscard]] const GpuFacts* findGpu(std::string_view address) const;
  /// The GB/s, one way, that the device and the bridges above it are all rated for. It is 0 if the device does not say.
  [[nodiscard]] double ratedPcieGbps(std::string_view address) const;
};

inline constexpr int64_t kUnlimited = -1;

/// What the launcher gave one rank's process.
struct ProcessFacts {
  std::string cpus;                   ///< Its affinity: "0-3".
  int gpus_asked = 0;                 ///< The number of entries in CUDA_VISIBLE_DEVICES.
  std::optional<int64_t> open_files;  ///< Soft limits; kUnlimited for none.
  std::optional<int64_t> locked_bytes;
  Environment file_settings;              ///< From NCCL's configuration files; the environment overrides them.
  std::optional<std::string> net_plugin;  ///< The file that NCCL would load; empty text if there is none.
};

/// The leading numbers of "550.90.07" or "9.1.0.70", for comparing.
std::vector<int> versionNumbers(std::string_view version);

/// Gives 22707 for "2.27.7", and 0 for text that is no version.
int ncclVersionCode(std::string_view version);

/// The newest major version of CUDA that runs on a driver such as "550.90.07"; 0 if that is no version.
int cudaMajorOfDriver(std::string_view driver);

}  // namespace ncclprobe
