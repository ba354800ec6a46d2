#include "model/work.hpp"

#include "model/json.hpp"

namespace ncclprobe {

NCCLPROBE_JSON_ENUM(ErrorKind)
NCCLPROBE_JSON_ENUM(Task)
NCCLPROBE_JSON_ENUM(CopyMethod)
NCCLPROBE_JSON_ENUM(PeerAccess)
NCCLPROBE_JSON_FIELDS(Request, task, launch_rank, local_rank, nccl_lib, peer_bytes, peer, peer_pci, seed, handle,
                      shares_gpu, single_host, rank, ranks, workload, part, endpoints)
NCCLPROBE_JSON_FIELDS(WorkError, kind, code, message)
NCCLPROBE_JSON_FIELDS(Mismatch, wrong, first_offset, expected, found, untouched)
NCCLPROBE_JSON_FIELDS(CopyResult, method, bytes, seconds, mismatch)
NCCLPROBE_JSON_FIELDS(Identity, visible_gpus, device, gpu_name, gpu_uuid, pci, compute_capability, cuda_driver,
                      cuda_runtime, libcuda_path, gpu_error, nccl_version, nccl_path, nccl_reason, nccl_error, process)
NCCLPROBE_JSON_FIELDS(Reply, error, host, identity, handle, to_host_seconds, from_host_seconds, access, note, copies,
                      measurements, bandwidth, mismatch, interfaces, endpoints, reached)

}  // namespace ncclprobe
