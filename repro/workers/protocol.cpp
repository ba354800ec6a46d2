#include "repro/workers/protocol.hpp"

#include "schema/json.hpp"

namespace ncclprobe::evidence {
Fields fieldsOf(LogDigest& it) {
  return {{"transports", it.transports}, {"networks", it.networks}, {"warnings", it.warnings}};
}
}  // namespace ncclprobe::evidence

namespace ncclprobe::repro {

// clang-format off
Fields fieldsOf(DumpRequest& it) {
  return {{"stacks", it.stacks}, {"log", it.log}, {"topology", it.topology}, {"ras", it.ras}};
}
Fields fieldsOf(WorkerDump& it) {
  return {{"digest", it.digest}, {"process", it.process}, {"log", it.log}, {"topology", it.topology}, {"ras", it.ras}};
}
Fields fieldsOf(Command& it) {
  return {{"kind", it.kind}, {"worker", it.worker}, {"settings", it.settings}, {"request", it.request},
          {"wanted", it.wanted}, {"exit_code", it.exit_code}, {"together", it.together}, {"folder", it.folder},
          {"verdict", it.verdict}, {"spare", it.spare}};
}
Fields fieldsOf(RdmaRetries& it) { return {{"seconds_each", it.seconds_each}, {"count", it.count}}; }
Fields fieldsOf(Event& it) {
  return {{"kind", it.kind}, {"worker", it.worker}, {"step", it.step}, {"stopped", it.stopped}, {"silence", it.silence},
          {"reply", it.reply}, {"gathered", it.gathered}, {"unkillable", it.unkillable}, {"text", it.text},
          {"boot_id", it.boot_id}, {"rdma", it.rdma}, {"p2p_peers", it.p2p_peers}, {"settings", it.settings}};
}
// clang-format on

}  // namespace ncclprobe::repro
