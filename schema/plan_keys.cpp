// The keys of the plan in report.json.
#include "schema/json.hpp"

namespace ncclprobe {
namespace {

/// Release 0.1.0 did not save trusts_node_name. Of its launchers, only mpirun copies that variable between hosts.
void readLauncherName(const Json& value, const Field& field) {
  auto& launcher = *static_cast<LauncherFacts*>(field.member);
  launcher.name = value.get<std::string>();
  launcher.trusts_node_name = launcher.name != "mpirun";
}

void writeLauncherName(Json& object, const Field& field) {
  object[field.key] = static_cast<const LauncherFacts*>(field.member)->name;
}

}  // namespace

// clang-format off
Fields fieldsOf(Plan& it) {
  return {{"launcher", &it.launcher, writeLauncherName, readLauncherName}, {"srun", it.launcher.srun},
          {"trusts_node_name", it.launcher.trusts_node_name}, {"all_stages", it.all_stages}, {"stages", it.stages},
          {"workload", it.workload},
          {"peer_bytes", it.peer_bytes}, {"ranks", it.ranks}, {"nccl_libs", it.nccl_libs},
          {"stall_timeout", it.stall_timeout}, {"init_timeout", it.init_timeout}, {"budget", it.budget},
          {"min_busbw", it.min_busbw}, {"bisect", it.bisect}, {"repeat", it.repeat}, {"expect_gpus", it.expect_gpus},
          {"expect_rdma_ports", it.expect_rdma_ports}, {"share_gpu", it.share_gpu}, {"allow_busy", it.allow_busy},
          {"all_pairs", it.all_pairs}, {"own_ports", it.own_ports}, {"duration", it.duration}};
}
Fields fieldsOf(BurnIn& it) {
  return {{"cycles", it.cycles}, {"seconds", it.seconds}, {"runs_left_out", it.runs_left_out},
          {"best_busbw", it.best_busbw}};
}
// clang-format on

}  // namespace ncclprobe
