// The keys under which report.json describes hosts and ranks.
#include "schema/json.hpp"

namespace ncclprobe {

// clang-format off
Fields fieldsOf(GpuProcess& it) { return {{"pid", it.pid}, {"name", it.name}, {"memory_bytes", it.memory_bytes}}; }
Fields fieldsOf(NvLinks& it) {
  return {{"active", it.active}, {"inactive", it.inactive}, {"to_switches", it.to_switches}, {"peers", it.peers},
          {"gbps", it.gbps}};
}
Fields fieldsOf(GpuFacts& it) {
  return {{"index", it.index}, {"name", it.name}, {"uuid", it.uuid}, {"pci", it.pci}, {"processes", it.processes},
          {"processes_unknown", it.processes_unknown}, {"lost", it.lost}, {"mig", it.mig},
          {"mig_devices", it.mig_devices}, {"compute_mode", it.compute_mode}, {"virtualization", it.virtualization},
          {"memory_bytes", it.memory_bytes}, {"free_bytes", it.free_bytes}, {"ecc_errors", it.ecc_errors},
          {"remap_pending", it.remap_pending}, {"remap_failed", it.remap_failed}, {"nvlinks", it.nvlinks},
          {"fabric", it.fabric}, {"multi_node_nvlink", it.multi_node_nvlink}, {"nvlink_domain", it.nvlink_domain},
          {"mps_clients", it.mps_clients}, {"serial", it.serial}, {"part_number", it.part_number}, {"vbios", it.vbios},
          {"inforom", it.inforom}};
}
Fields fieldsOf(Xid& it) {
  return {{"code", it.code}, {"pci", it.pci}, {"age_seconds", it.age_seconds}, {"text", it.text},
          {"nonfatal", it.nonfatal}};
}
Fields fieldsOf(PciDevice& it) {
  return {{"address", it.address}, {"kind", it.kind}, {"parent", it.parent}, {"id", it.id}, {"numa", it.numa},
          {"width", it.width}, {"max_width", it.max_width}, {"iommu", it.iommu}, {"acs", it.acs},
          {"speed", it.speed}, {"max_speed", it.max_speed}};
}
Fields fieldsOf(NumaNode& it) { return {{"id", it.id}, {"cpus", it.cpus}, {"memory_bytes", it.memory_bytes}}; }
Fields fieldsOf(Platform& it) {
  return {{"board", it.board}, {"bios", it.bios}, {"kernel", it.kernel}, {"iommu_options", it.iommu_options},
          {"cpu_vendor", it.cpu_vendor}, {"cpu", it.cpu}, {"container", it.container},
          {"virtual_machine", it.virtual_machine}, {"numa", it.numa}, {"numa_calls_denied", it.numa_calls_denied},
          {"serial", it.serial}};
}
Fields fieldsOf(Gid& it) { return {{"index", it.index}, {"roce_v2", it.roce_v2}, {"address", it.address}}; }
Fields fieldsOf(IbPort& it) {
  return {{"device", it.device}, {"port", it.port}, {"pci", it.pci}, {"roce", it.roce}, {"state", it.state},
          {"gbits", it.gbits}, {"netdev", it.netdev}, {"mtu", it.mtu}, {"gids", it.gids},
          {"link_downed", it.link_downed}, {"symbol_errors", it.symbol_errors}, {"efa", it.efa},
          {"physical_state", it.physical_state}, {"model", it.model}, {"board_id", it.board_id},
          {"firmware", it.firmware}, {"guid", it.guid}};
}
Fields fieldsOf(Rdma& it) {
  return {{"ports", it.ports}, {"verbs_library", it.verbs_library}, {"verbs_devices", it.verbs_devices},
          {"peermem", it.peermem}};
}
Fields fieldsOf(Library& it) {
  return {{"name", it.name}, {"path", it.path}, {"soname", it.soname}, {"version", it.version}, {"origin", it.origin}};
}
Fields fieldsOf(HostFacts& it) {
  return {{"name", it.name}, {"nvidia_pci", it.nvidia_pci}, {"kernel_module", it.kernel_module},
          {"open_kernel_module", it.open_kernel_module}, {"nvml_error", it.nvml_error}, {"nvml_hung", it.nvml_hung},
          {"gpus", it.gpus}, {"xids", it.xids}, {"nvswitches", it.nvswitches}, {"fabric_manager", it.fabric_manager},
          {"imex_channel", it.imex_channel}, {"shm_bytes", it.shm_bytes}, {"shm_free_bytes", it.shm_free_bytes},
          {"pci", it.pci}, {"platform", it.platform}, {"rdma", it.rdma}, {"python", it.python},
          {"libraries", it.libraries}, {"nvml_mismatch", it.nvml_mismatch}, {"uptime_seconds", it.uptime_seconds}};
}
Fields fieldsOf(ProcessFacts& it) {
  return {{"cpus", it.cpus}, {"gpus_asked", it.gpus_asked}, {"open_files", it.open_files},
          {"locked_bytes", it.locked_bytes}, {"file_settings", it.file_settings}, {"net_plugin", it.net_plugin}};
}
Fields fieldsOf(WorkError& it) { return {{"kind", it.kind}, {"code", it.code}, {"message", it.message}}; }
Fields fieldsOf(Identity& it) {
  return {{"visible_gpus", it.visible_gpus}, {"device", it.device}, {"gpu_name", it.gpu_name},
          {"gpu_uuid", it.gpu_uuid}, {"pci", it.pci}, {"compute_capability", it.compute_capability},
          {"cuda_driver", it.cuda_driver}, {"cuda_runtime", it.cuda_runtime}, {"libcuda_path", it.libcuda_path},
          {"gpu_error", it.gpu_error}, {"nccl_version", it.nccl_version}, {"nccl_path", it.nccl_path},
          {"nccl_reason", it.nccl_reason}, {"nccl_error", it.nccl_error}, {"process", it.process}};
}
Fields fieldsOf(RankFacts& it) {
  return joined(fieldsOf(it.identity), {{"rank", it.rank}, {"host", it.host}, {"local_rank", it.local_rank},
          {"settings", it.settings}});
}
Fields fieldsOf(Interface& it) {
  return {{"name", it.name}, {"address", it.address}, {"mtu", it.mtu}, {"running", it.running}};
}
Fields fieldsOf(BlockedPath& it) {
  return {{"from", it.from}, {"to", it.to}, {"interface", it.interface}, {"port", it.port}, {"result", it.result}};
}
Fields fieldsOf(NetworkFacts& it) {
  return {{"interfaces", it.interfaces}, {"paths_tested", it.paths_tested}, {"blocked", it.blocked},
          {"working", it.working}, {"untested", it.untested}};
}
Fields fieldsOf(ThreadDump& it) {
  return {{"tid", it.tid}, {"name", it.name}, {"state", it.state}, {"wchan", it.wchan}, {"frames", it.frames}};
}
Fields fieldsOf(ProcessDump& it) { return {{"pid", it.pid}, {"threads", it.threads}, {"stack_error", it.stack_error}}; }
Fields fieldsOf(ExitStatus& it) { return {{"code", it.code}, {"signal", it.signal}}; }
// clang-format on

}  // namespace ncclprobe
