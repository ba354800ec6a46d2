// The encoding and the keys of the messages between a supervisor and its worker. They are never saved.
#include "base/error.hpp"
#include "schema/json.hpp"
#include "schema/json_limits.hpp"

namespace ncclprobe {

std::string encodeFields(const Fields& fields) {
  Json object;
  writeFields(object, fields);
  std::string bytes;
  Json::to_msgpack(object, bytes);
  return bytes;
}

void decodeFields(std::string_view bytes, const Fields& fields) {
  try {
    checkMessageLimits(bytes);
    readFields(Json::from_msgpack(bytes), fields);
  } catch (const Json::exception& error) {
    throw Error(ErrorKind::Input, std::string("a damaged message: ") + error.what());
  }
}

// clang-format off
Fields fieldsOf(Split& it) { return {{"communicator", it.communicator}, {"rank", it.rank}, {"ranks", it.ranks}}; }
Fields fieldsOf(CallBatch& it) { return {{"number", it.number}, {"indices", it.indices}, {"calls", it.calls}}; }
Fields fieldsOf(ScriptPart& it) { return {{"splits", it.splits}, {"batches", it.batches}}; }
Fields fieldsOf(Request& it) {
  return {{"task", it.task}, {"launch_rank", it.launch_rank}, {"local_rank", it.local_rank}, {"nccl_lib", it.nccl_lib},
          {"peer_bytes", it.peer_bytes}, {"peer", it.peer}, {"peer_pci", it.peer_pci}, {"seed", it.seed},
          {"handle", it.handle}, {"shares_gpu", it.shares_gpu}, {"single_host", it.single_host}, {"rank", it.rank},
          {"ranks", it.ranks}, {"workload", it.workload}, {"part", it.part}, {"stage", it.stage},
          {"settings", it.settings}};
}
Fields fieldsOf(Reply& it) {
  return {{"error", it.error}, {"host", it.host}, {"identity", it.identity}, {"handle", it.handle},
          {"to_host_seconds", it.to_host_seconds}, {"from_host_seconds", it.from_host_seconds}, {"access", it.access},
          {"note", it.note}, {"copies", it.copies}, {"measurements", it.measurements}, {"bandwidth", it.bandwidth},
          {"mismatch", it.mismatch}};
}
// clang-format on

}  // namespace ncclprobe
