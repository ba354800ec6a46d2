#include "model/host.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON_FIELDS(GpuProcess, pid, name, memory_bytes)
NCCLPROBE_JSON_FIELDS(GpuFacts, index, name, uuid, pci, processes)
NCCLPROBE_JSON_FIELDS(HostFacts, name, nvidia_pci, kernel_module, nvml_error, gpus, shm_bytes, shm_free_bytes)

}  // namespace ncclprobe
