#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/json_fwd.hpp"

// What preflight reads on a host. An empty optional or string means "could not be read", never "fine".
namespace ncclprobe {

struct GpuProcess {
  int pid = 0;
  std::string name;  ///< Empty when the process is in another PID namespace.
  uint64_t memory_bytes = 0;
};
NCCLPROBE_JSON(GpuProcess);

struct GpuFacts {
  int index = 0;  ///< NVML's, which ignores CUDA_VISIBLE_DEVICES.
  std::string name;
  std::string uuid;
  std::string pci;                    ///< "0000:3b:00.0"
  std::vector<GpuProcess> processes;  ///< Those that compute on it.
};
NCCLPROBE_JSON(GpuFacts);

struct HostFacts {
  std::string name;
  std::vector<std::string> nvidia_pci;  ///< NVIDIA GPUs on the PCI bus, with or without a driver.
  std::string kernel_module;            ///< Its version, "550.90.07".
  std::string nvml_error;
  std::vector<GpuFacts> gpus;
  std::optional<uint64_t> shm_bytes;
  std::optional<uint64_t> shm_free_bytes;
};
NCCLPROBE_JSON(HostFacts);

}  // namespace ncclprobe
