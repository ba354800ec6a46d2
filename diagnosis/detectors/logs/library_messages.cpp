// The causes that a message of NCCL's plugins, other communication libraries and frameworks shows.
#include "diagnosis/detectors/logs/messages.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

Values linesOfSign(const LogFacts& logs, Sign sign) {
  return has(logs, sign) ? Values{{"", *find(logs, sign)}} : Values{};
}

bool masterLookupFailed(const LogFacts& logs) { return hasAny(logs, {"master-unknown", "master-lookup-failed"}); }

/// NVSHMEM also skips transports that a job does not need, so that is a cause only if it then finds no path.
bool nvshmemLacksPeermem(const LogFacts& logs) {
  return has(logs, "nvshmem-no-peermem") && has(logs, "nvshmem-no-path");
}

bool nvshmemLacksIbgda(const LogFacts& logs) { return has(logs, "nvshmem-no-ibgda") && !nvshmemLacksPeermem(logs); }

bool nvshmemIsUnexplained(const LogFacts& logs) {
  return !has(logs, "nvshmem-no-path") || !hasAny(logs, {"nvshmem-no-peermem", "nvshmem-no-ibgda"});
}

}  // namespace

// NOLINTNEXTLINE(readability-function-size): it is one table.
std::vector<Message> libraryMessages() {
  using enum Confidence;
  using enum Blames;
  using L = const LogFacts&;
  // clang-format off
  return {
      // The rendezvous
      {"master-port", {"port-in-use"}, Likely, Nobody, "the job's port is already in use; choose another MASTER_PORT"},
      {"master-port", {"port-refused"}, Likely, Nobody, "this user may not listen on MASTER_PORT"},
      {"master-unreachable", {"master-unknown", "master-unreachable"}, Likely, Nobody,
       "ranks cannot connect to rank 0's store: the host name in MASTER_ADDR did not resolve", masterLookupFailed,
       [](L logs) { return linesOfSign(logs, "master-lookup-failed"); }},
      {"master-unreachable", {"master-unreachable"}, Likely, Nobody,
       "connecting to rank 0's store timed out: MASTER_ADDR is loopback, and rank 0 does not listen on this host",
       [](L logs) { return has(logs, "master-is-loopback"); }},
      {"master-unreachable", {"master-unreachable"}, Likely, Nobody,
       "connecting to rank 0's store timed out: MASTER_ADDR or MASTER_PORT is wrong or blocked, or rank 0 is not up"},
      {"launch-arguments", {"rank-variable-unset"}, Likely, Nobody,
       "a variable that the launcher should set, such as RANK, WORLD_SIZE or MASTER_ADDR, is missing"},
      {"launch-arguments", {"local-rank-option"}, Likely, Nobody,
       "the program does not accept the launcher's --local-rank argument; use torchrun and read LOCAL_RANK"},
      {"launch-arguments", {"jax-arguments"}, Likely, Nobody,
       "jax.distributed.initialize has no valid coordinator_address, num_processes or process_id"},
      {"hostfile", {"ssh-failed"}, Likely, Nobody, "DeepSpeed cannot reach a host of its hostfile by ssh"},
      {"hostfile", {"no-pdsh"}, Likely, Nobody, "the program that DeepSpeed's --launcher names is not installed"},
      {"hostfile", {"not-in-hostfile"}, Likely, Nobody,
       "DeepSpeed's --include or --exclude names a host or a GPU slot that it does not have"},
      {"process-group-misuse", {"group-missing"}, Likely, Nobody,
       "the default process group is not initialized: init_process_group was not called, or the group was destroyed"},
      {"process-group-misuse", {"group-twice"}, Likely, Nobody, "the program calls init_process_group twice"},
      {"process-group-misuse", {"tensor-off-gpu"}, Likely, Nobody,
       "the program gives the NCCL backend a tensor that is on the CPU, or sparse"},
      {"backend-missing", {"no-nccl-backend"}, Likely, Nobody, "this PyTorch was built without NCCL"},
      {"gloo-interface", {"gloo-no-interface"}, Likely, Nobody,
       "Gloo finds no address for its interface; check GLOO_SOCKET_IFNAME"},
      {"gloo-interface", {"gloo-loopback"}, Likely, Nobody,
       "Gloo cannot connect to a peer's loopback address; across hosts, set GLOO_SOCKET_IFNAME"},
      {"gloo-interface", {"gloo-families-differ"}, Likely, Nobody,
       "Gloo uses IPv4 on some hosts and IPv6 on others; set GLOO_SOCKET_IFNAME"},
      {"gloo-interface", {"gloo-unreachable"}, Likely, Nobody,
       "Gloo cannot connect to a peer's address; check GLOO_SOCKET_IFNAME and the firewall"},
      // Plugins
      {"firewall", {"efa-unresponsive"}, Likely, Nobody,
       "EFA gets no answer: its firewall (the security group) must allow all traffic within the group"},
      {"locked-memory", {"ofi-no-memory"}, Likely, Host,
       "libfabric cannot pin memory: the memlock limit is too low, or EFA's huge pages have run out"},
      {"gdr-missing", {"ofi-no-gdr"}, Likely, Host, "libfabric cannot use GPU memory: GPUDirect RDMA does not work"},
      {"plugin-setting", {"efa-fork"}, Likely, Nobody, "EFA aborts a process that forks; set FI_EFA_FORK_SAFE=1"},
      {"plugin-setting", {"efa-no-rdma"}, Likely, Nobody,
       "this EFA device cannot do RDMA; unset FI_EFA_USE_DEVICE_RDMA"},
      {"plugin-setting", {"shim-enforced"}, Likely, Nobody,
       "an NCCL setting differs from the value that the plugin's config checker enforces"},
      {"plugin-setting", {"shim-config"}, Likely, Nobody,
       "the plugin's config checker has no file; set NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE"},
      {"tuner-config", {"tuner-config"}, Likely, Nobody,
       "the tuner plugin has no configuration file: NCCL_TUNER_CONFIG_PATH is not set"},
      {"rxdm-missing", {"rxdm-missing"}, Likely, Host, "the TCPX or FasTrak plugin cannot reach its daemon, RxDM"},
      {"sharp-unavailable", {"sharp-failed"}, Likely, Nobody, "SHARP fails in a collective; set NCCL_COLLNET_ENABLE=0"},
      // NVSHMEM and DeepEP
      {"gdr-missing", {"nvshmem-no-path"}, Likely, Nobody,
       "NVSHMEM cannot reach the GPUs of other hosts, because nvidia-peermem is not loaded", nvshmemLacksPeermem,
       [](L logs) { return linesOfSign(logs, "nvshmem-no-peermem"); }},
      {"gdr-missing", {"nvshmem-register"}, Likely, Nobody,
       "NVSHMEM cannot register its memory for RDMA: check nvidia-peermem and the memlock limit"},
      {"ibgda-off", {"nvshmem-no-path", "deepep-queue-pairs"}, Likely, Nobody,
       "NVSHMEM's IBGDA transport did not start, so it cannot reach other hosts", nvshmemLacksIbgda,
       [](L logs) { return linesOfSign(logs, "nvshmem-no-ibgda"); }},
      {"nvshmem-failed", {"nvshmem-no-path"}, Likely, Nobody,
       "NVSHMEM has no transport to a peer GPU; check /dev/infiniband and NVSHMEM_HCA_LIST", nvshmemIsUnexplained},
      {"nvshmem-failed", {"nvshmem-rdma"}, Likely, Nobody,
       "NVSHMEM's RDMA connection fails; check NVSHMEM_HCA_LIST and, on RoCE, NVSHMEM_IB_GID_INDEX"},
      {"nvshmem-failed", {"nvshmem-heap-full"}, Likely, Nobody,
       "NVSHMEM's symmetric heap is full; raise NVSHMEM_SYMMETRIC_SIZE"},
      {"nvshmem-failed", {"nvshmem-bootstrap"}, Likely, Nobody,
       "NVSHMEM's bootstrap fails; check its plugin on LD_LIBRARY_PATH, and NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"},
      {"nvshmem-failed", {"nvshmem-uneven"}, Likely, Nobody, "NVSHMEM needs the same number of ranks on every host"},
      {"nvshmem-failed", {"nvshmem-init"}, Likely, Nobody, "NVSHMEM failed to start",
       [](L logs) { return firstFault(logs) == find(logs, "nvshmem-init"); }},
      {"mixed-libraries", {"nvshmem-versions"}, Likely, Nobody,
       "the program was built with one version of NVSHMEM and loads another"},
      {"deepep-size", {"deepep-tokens"}, Likely, Nobody,
       "a batch has more tokens than DeepEP's num_max_dispatch_tokens_per_rank"},
      {"deepep-size", {"deepep-buffer"}, Likely, Nobody,
       "DeepEP's buffer is too small; raise num_rdma_bytes or num_nvl_bytes"},
      {"deepep-size", {"deepep-queue-pairs"}, Likely, Nobody,
       "DeepEP has too few queue pairs: num_qps_per_rank is too low, or NVSHMEM's IBGDA is off",
       [](L logs) { return !nvshmemLacksIbgda(logs); }},
      // Frameworks
      {"parallel-sizes", {"world-indivisible"}, Likely, Nobody,
       "the world size does not match the tensor, pipeline and other parallel sizes"},
      {"parallel-sizes", {"nodes-indivisible"}, Likely, Nobody, "--tp-size is not divisible by --nnodes"},
      {"parallel-sizes", {"heads-indivisible"}, Likely, Nobody,
       "the model's attention heads are not divisible by the tensor parallel size"},
      {"parallel-sizes", {"layers-indivisible"}, Likely, Nobody,
       "the model's layers are not divisible by the pipeline parallel size"},
      {"parallel-sizes", {"experts-indivisible"}, Likely, Nobody,
       "the model's experts are not divisible by the expert parallel size"},
      {"parallel-sizes", {"batch-indivisible"}, Likely, Nobody,
       "the global batch size does not match the micro batch size and the data parallel size"},
      {"max-connections", {"one-connection-needed"}, Likely, Nobody, "Megatron needs CUDA_DEVICE_MAX_CONNECTIONS=1"},
      {"max-connections", {"more-connections-needed"}, Likely, Nobody,
       "Megatron's FSDP needs CUDA_DEVICE_MAX_CONNECTIONS unset, or above 1"},
      {"not-enough-gpus", {"too-few-gpus"}, Likely, Nobody,
       "the job has more ranks than GPUs; lower --tensor-parallel-size"},
      {"kv-cache-too-small", {"no-room-for-cache"}, Likely, Nobody,
       "no GPU memory is left for the KV cache; raise --gpu-memory-utilization"},
      {"kv-cache-too-small", {"context-too-long"}, Likely, Nobody,
       "GPU memory is too small for the KV cache of one request; lower --max-model-len"},
      {"kv-cache-too-small", {"static-memory-small"}, Likely, Nobody,
       "no GPU memory is left for the KV cache; raise --mem-fraction-static"},
      {"gpu-memory-taken", {"memory-not-free"}, Likely, Nobody,
       "less GPU memory is free than --gpu-memory-utilization asks for: another process may use the GPU"},
      {"gpu-memory-taken", {"memory-unbalanced"}, Likely, Nobody,
       "the GPUs' free memory is unbalanced: another process may use some of them"},
      {"gpu-memory-taken", {"memory-changed"}, Likely, Nobody,
       "free GPU memory changed while vLLM measured it: another process uses the GPU"},
      {"custom-all-reduce", {"custom-reduce-failed"}, Likely, Nobody,
       "the engine's custom all-reduce cannot share GPU memory; add --disable-custom-all-reduce"},
      {"node-address", {"node-addresses"}, Likely, Nobody,
       "vLLM's nodes do not each have one IP address of their own; set VLLM_HOST_IP on each"},
      {"ray-unschedulable", {"ray-unplaced"}, Likely, Nobody,
       "Ray cannot schedule the placement group: the cluster lacks the free GPUs or CPUs that it asks for"},
      {"ray-out-of-memory", {"ray-memory-kill"}, Likely, Nobody,
       "Ray killed a worker because its host ran out of memory"},
  };
  // clang-format on
}

}  // namespace ncclprobe::diagnosis::logs
