// The keys of the fabric stage's result in report.json, and of its messages.
#include "schema/fabric.hpp"
#include "schema/json.hpp"

namespace ncclprobe {

// clang-format off
Fields fieldsOf(CardResult& it) {
  return joined(fieldsOf(it.nic), {{"rail", it.rail}, {"gbits", it.gbits}, {"mtu", it.mtu}, {"gid_index", it.gid_index},
          {"outcome", it.outcome}, {"partners", it.partners}, {"gbps", it.gbps}, {"gpu_memory", it.gpu_memory},
          {"counters", it.counters}, {"events", it.events}, {"note", it.note}});
}
Fields fieldsOf(FabricFault& it) {
  return {{"kind", it.kind}, {"scope", it.extent}, {"nics", it.nics}, {"confidence", it.confidence},
          {"partners", it.partners}, {"witnesses", it.witnesses}, {"detail", it.detail}, {"spare", it.spare},
          {"working_mtu", it.working_mtu}, {"working_gid", it.working_gid}};
}
Fields fieldsOf(FabricResult& it) {
  return {{"cards", it.cards}, {"faults", it.faults}, {"faults_left_out", it.faults_left_out},
          {"host_pairs", it.host_pairs}, {"rails_apart", it.rails_apart}, {"one_machine", it.one_machine},
          {"silent_hosts", it.silent_hosts}, {"not_tested", it.not_tested},
          {"host_pairs_by_nccl", it.host_pairs_by_nccl}};
}

// A large cluster sends a hundred thousand of each of the next four in a round, so their keys are short.
Fields fieldsOf(QueuePairSetup& it) { return {{"p", it.port}, {"g", it.gid_index}, {"k", it.pkey_index}}; }
Fields fieldsOf(QueuePairAddress& it) {
  return {{"l", it.lid}, {"g", it.gid}, {"n", it.number}, {"t", it.target}, {"k", it.key}, {"s", it.seed}};
}
Fields fieldsOf(Route& it) {
  return joined(fieldsOf(it.remote), {{"m", it.mtu}, {"v", it.service_level}, {"c", it.traffic_class}});
}
Fields fieldsOf(WriteResult& it) {
  return {{"d", it.small_done}, {"s", it.status}, {"v", it.vendor_error}, {"r", it.gbps}, {"w", it.small_wrong},
          {"W", it.large_wrong}};
}
Fields fieldsOf(FabricRequest& it) {
  return {{"task", it.task}, {"ports", it.ports}, {"relaxed_ordering", it.relaxed_ordering},
          {"dma_buf", it.gpu_direct.dma_buf}, {"peermem", it.gpu_direct.peermem}, {"reads", it.gpu_direct.reads},
          {"queue_pairs", it.queue_pairs}, {"bytes", it.bytes}, {"seed", it.seed}, {"routes", it.routes},
          {"patient", it.patient}, {"idle", it.idle}, {"seconds", it.seconds}};
}
Fields fieldsOf(PortState& it) {
  return {{"error", it.error}, {"mtu", it.mtu}, {"counters", it.counters}, {"events", it.events},
          {"went_down", it.went_down}, {"gpu_tested", it.gpu_tested}};
}
Fields fieldsOf(FabricReply& it) {
  return {{"machine", it.machine}, {"ports", it.ports}, {"addresses", it.addresses}, {"refused", it.refused},
          {"writes", it.writes}};
}
// clang-format on

}  // namespace ncclprobe
