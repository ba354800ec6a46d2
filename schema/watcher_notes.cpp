#include "schema/watcher_notes.hpp"

#include <fmt/core.h>

#include "schema/json.hpp"
#include "schema/json_limits.hpp"

namespace ncclprobe {
namespace {

/// A job makes calls that the probe cannot run, and whose names no flag or report accepts.
Field functionField(Function& function) {
  const auto read = [](const Json& value, const Field& field) {
    constexpr auto kNames = namesOf(Function{});
    const auto index = std::ranges::find(kNames, value.get<std::string>()) - kNames.begin();
    *static_cast<Function*>(field.member) = std::min(static_cast<Function>(index), Function::Other);
  };
  return {"function", &function, writeMember<Function>, read};
}

}  // namespace

// clang-format off
Fields fieldsOf(Call& it) {
  return {{"sequence", it.sequence}, functionField(it.function), {"count", it.count}, {"type", it.type}, {"op", it.op},
          {"peer", it.peer}};
}
Fields fieldsOf(NetworkOperation& it) {
  return {{"send", it.send}, {"sender", it.sender}, {"receiver", it.receiver}, {"channel", it.channel},
          {"connection", it.connection}, {"device", it.device}, functionField(it.function), {"number", it.number},
          {"protocol", it.protocol}, {"begins_call", it.begins_call}, {"follows_send", it.follows_send},
          {"grouped", it.grouped}, {"base", it.base}, {"steps", it.steps}, {"posted", it.posted},
          {"received", it.received}, {"transmitted", it.transmitted}, {"done", it.done}, {"ready", it.ready}};
}
Fields fieldsOf(CommunicatorSample& it) {
  return {{"id", it.id}, {"rank", it.rank}, {"size", it.size}, {"node", it.node}, {"node_ranks", it.node_ranks},
          {"pci", it.pci}, {"starting", it.starting}, {"has_graphs", it.has_graphs}, {"error", it.error},
          {"network", it.network}, {"launched", it.launched}, {"calls", it.calls}, {"operations", it.operations}};
}
Fields fieldsOf(ProcessSample& it) {
  return {{"host", it.host}, {"pid", it.pid}, {"inner_pid", it.inner_pid}, {"job", it.job}, {"rank", it.rank},
          {"world_size", it.world_size}, {"settings", it.settings}, {"nccl_version", it.nccl_version},
          {"nccl_path", it.nccl_path}, {"time", it.time}, {"seconds", it.seconds}, {"state", it.state},
          {"moved", it.moved}, {"memory_read", it.memory_read}, {"remote", it.remote}, {"file_bytes", it.file_bytes},
          {"cpu_seconds", it.cpu_seconds}, {"asleep_seconds", it.asleep_seconds}, {"communicators", it.communicators},
          {"native_stack", it.native_stack}, {"python_stack", it.python_stack}, {"doing", it.doing},
          {"collective", it.collective}, {"place", it.place}, {"slow_work", it.slow_work},
          {"dump_file", it.dump_file}, {"unseen", it.unseen}};
}
Fields fieldsOf(GpuActivity& it) {
  return {{"pci", it.pci}, {"processes", it.processes}, {"memory_percent", it.memory_percent}};
}
Fields fieldsOf(PortActivity& it) {
  return {{"device", it.device}, {"port", it.port}, {"state", it.state}, {"errors", it.errors}};
}
Fields fieldsOf(HostActivity& it) { return {{"gpus", it.gpus}, {"ports", it.ports}}; }
Fields fieldsOf(HostSample& it) { return {{"facts", it.facts}, {"first", it.first}, {"last", it.last}, {"ras", it.ras}}; }
Fields fieldsOf(Pause& it) { return {{"start", it.start}, {"seconds", it.seconds}}; }
Fields fieldsOf(ProcessNotes& it) {
  return {{"pid", it.pid}, {"record", it.record}, {"rank", it.rank}, {"world_size", it.world_size}, {"life", it.life},
          {"exit", it.exit}, {"end_time", it.end_time}, {"snapshot_time", it.snapshot_time}, {"waited", it.waited},
          {"stalled", it.stalled}, {"native_stack", it.native_stack}, {"python_stack", it.python_stack},
          {"pauses", it.pauses}};
}
Fields fieldsOf(WatcherNotes& it) {
  return {{"version", it.version}, {"host", it.host}, {"tasks", it.tasks}, {"answered", it.answered},
          {"finished", it.finished}, {"processes", it.processes}, {"unseen", it.unseen}, {"samples", it.samples},
          {"host_sample", it.host_sample}, {"exit", it.exit}, {"interrupted", it.interrupted},
          {"attached", it.attached}, {"alarmed", it.alarmed}};
}
// clang-format on

std::string notesText(const WatcherNotes& notes) {
  return Json(notes).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

WatcherNotes parseNotes(std::string_view text) {
  checkJsonLimits(text);
  try {
    const Json json = Json::parse(text);
    checkRecordingVersion(json.at("version").get<int64_t>());
    return json.get<WatcherNotes>();
  } catch (const Json::exception&) {
    throw Error(ErrorKind::Input, "it is damaged");
  }
}

void checkRecordingVersion(int64_t version) {
  if (version < 1 || version > UINT16_MAX) throw Error(ErrorKind::Input, "it is damaged");
  if (version <= kRecordingVersion) return;
  throw Error(ErrorKind::Input,
              fmt::format("it is a recording of version {}, and this ncclprobe reads up to version {}; use a newer one",
                          version, kRecordingVersion),
              static_cast<int>(version));
}

}  // namespace ncclprobe
