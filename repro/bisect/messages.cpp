#include "repro/bisect/messages.hpp"

#include "schema/json.hpp"

namespace ncclprobe::repro {

// clang-format off
Fields fieldsOf(Order& it) {
  return {{"kind", it.kind}, {"settings", it.settings}, {"nccl_lib", it.nccl_lib}, {"stall_timeout", it.stall_timeout},
          {"init_timeout", it.init_timeout}, {"store_port", it.store_port}, {"exit_code", it.exit_code},
          {"verdict", it.verdict}};
}
Fields fieldsOf(RunState& it) {
  return {{"processes", it.processes}, {"calls", it.calls}, {"progress", it.progress}, {"waited", it.waited},
          {"call_waited", it.call_waited}, {"failures", it.failures}, {"alarmed", it.alarmed}, {"exit", it.exit}};
}
Fields fieldsOf(RunRecords& it) {
  return {{"notes", it.notes}, {"records", it.records}, {"digests", it.digests}, {"nccl_log", it.nccl_log},
          {"output", it.output}};
}
Fields fieldsOf(Notice& it) {
  return {{"kind", it.kind}, {"state", it.state}, {"records", it.records}, {"text", it.text},
          {"settings", it.settings}, {"identity", it.identity}, {"libraries", it.libraries}};
}
// clang-format on

}  // namespace ncclprobe::repro
