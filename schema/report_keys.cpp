// The keys of report.json. A key never changes, whatever becomes of the member that it is bound to.
#include "base/text.hpp"
#include "schema/fleet.hpp"
#include "schema/json.hpp"

namespace ncclprobe {
namespace {

void writeRanges(Json& object, const Field& field) {
  const auto& numbers = *static_cast<const std::vector<int>*>(field.member);
  if (!numbers.empty()) object[field.key] = formatRanges(numbers);
}

void readRanges(const Json& value, const Field& field) {
  *static_cast<std::vector<int>*>(field.member) = parseRanges(value.get<std::string>());
}

/// The results pass through as plain JSON, so that they are kept and redacted whatever their types are.
void writeStageResults(Json& object, const Field& field) {
  for (const auto& [stage, bytes] : *static_cast<const decltype(Evidence::stage_results)*>(field.member))
    object[field.key].push_back({{"stage", stage}, {"data", Json::from_msgpack(bytes)}});
}

void readStageResults(const Json& value, const Field& field) {
  auto& results = *static_cast<decltype(Evidence::stage_results)*>(field.member);
  for (const Json& entry : value)
    Json::to_msgpack(entry.at("data"), results[name(entry.at("stage").get<Stage>())] = "");
}

}  // namespace

// clang-format off
Fields fieldsOf(Explanation& it) { return {{"confidence", it.confidence}, {"text", it.text}}; }
Fields fieldsOf(Nic& it) { return {{"host", it.host}, {"device", it.device}, {"port", it.port}}; }
Fields fieldsOf(Finding& it) {
  return {{"id", it.id}, {"severity", it.severity}, {"confidence", it.confidence}, {"scope", it.scope},
          {"title", it.title}, {"cause", it.cause}, {"fix", it.fix}, {"evidence", it.evidence}, {"ranks", it.ranks},
          {"hosts", it.hosts}, {"links", it.links}, {"caveat", it.caveat}, {"explains", it.explains},
          {"settle", it.settle}, {"untested", it.untested}, {"nics", it.nics}, {"nodes", it.nodes}};
}
Fields fieldsOf(Workload& it) {
  return {{"collectives", it.collectives}, {"types", it.types}, {"ops", it.ops}, {"min_bytes", it.min_bytes},
          {"max_bytes", it.max_bytes}, {"step_factor", it.step_factor}, {"step_bytes", it.step_bytes},
          {"iterations", it.iterations}, {"warmup_iterations", it.warmup_iterations},
          {"calls", &it.calls, writeRanges, readRanges}};
}
Fields fieldsOf(Measurement& it) {
  return {{"collective", it.collective}, {"type", it.type}, {"op", it.op}, {"bytes", it.bytes}, {"seconds", it.seconds},
          {"algbw", it.algbw}, {"busbw", it.busbw}};
}
Fields fieldsOf(Step& it) {
  return {{"activity", it.activity}, {"phase", it.phase}, {"operation", it.operation}, {"collective", it.collective},
          {"type", it.type}, {"op", it.op}, {"bytes", it.bytes}, {"repeats", it.repeats},
          {"expected_seconds", it.expected_seconds}};
}
Fields fieldsOf(Mismatch& it) {
  return {{"wrong", it.wrong}, {"first_offset", it.first_offset}, {"expected", it.expected}, {"found", it.found},
          {"untouched", it.untouched}};
}
Fields fieldsOf(CopyResult& it) {
  return {{"method", it.method}, {"bytes", it.bytes}, {"seconds", it.seconds}, {"mismatch", it.mismatch}};
}
Fields fieldsOf(RankGroup& it) {
  return {{"role", it.role}, {"step", it.step}, {"message", it.message}, {"ranks", it.ranks}};
}
Fields fieldsOf(Incident& it) {
  return {{"stage", it.stage}, {"outcome", it.outcome}, {"at", it.at}, {"groups", it.groups}, {"mismatch", it.mismatch},
          {"waited_seconds", it.waited_seconds}, {"wanted_seconds", it.wanted_seconds}};
}
Fields fieldsOf(RankLine& it) { return {{"rank", it.rank}, {"text", it.text}}; }
Fields fieldsOf(Trial& it) {
  return {{"settings", it.spec.change.settings}, {"per_host", it.spec.change.per_host},
          {"nccl_lib", it.spec.change.nccl_lib}, {"purpose", it.spec.purpose}, {"ranks", it.spec.ranks},
          {"workload", it.spec.workload}, {"outcome", it.outcome}, {"incident", it.incident},
          {"transports", it.transports}, {"networks", it.networks}, {"warnings", it.warnings}, {"busbw", it.busbw},
          {"note", it.note}, {"round", it.round}, {"seconds", it.seconds}};
}
Fields fieldsOf(Tally& it) { return {{"runs", it.runs}, {"failures", it.failures}}; }
Fields fieldsOf(Workaround& it) {
  return {{"env", it.change.settings}, {"per_host", it.change.per_host}, {"nccl_lib", it.change.nccl_lib},
          {"switches", it.switches}, {"confidence", it.confidence}, {"caveats", it.caveats},
          {"transports", it.transports}, {"busbw", it.busbw}, {"passes", it.passes}, {"luck", it.luck},
          {"cost", it.cost}};
}
Fields fieldsOf(Culprit& it) {
  return {{"kind", it.kind}, {"ranks", it.ranks}, {"hosts", it.hosts}, {"links", it.links},
          {"confidence", it.confidence}, {"symptom", it.symptom}, {"with", it.with}, {"without", it.without},
          {"partners", it.partners},
          {"luck", it.luck}, {"fewest_ranks", it.fewest_ranks}, {"transport_changed", it.transport_changed},
          {"busbw", it.busbw}, {"usual_busbw", it.usual_busbw}};
}
Fields fieldsOf(Remainder& it) { return {{"trial", it.trial}, {"workaround", it.workaround}}; }
Fields fieldsOf(SearchResult& it) {
  return {{"unchanged", it.unchanged}, {"workaround", it.workaround}, {"culprits", it.culprits},
          {"smallest", it.smallest}, {"wedged_ranks", it.wedged_ranks}, {"subsets_skipped", it.subsets_skipped},
          {"remainders", it.remainders}, {"remainders_pending", it.remainders_pending},
          {"speeds_compared", it.speeds_compared}, {"followed_fabric", it.followed_fabric}, {"finished", it.finished}};
}
Fields fieldsOf(StackGroup& it) { return {{"stage", it.stage}, {"ranks", it.ranks}, {"process", it.process}}; }
Fields fieldsOf(EarlyEnd& it) { return {{"reason", it.reason}, {"detail", it.detail}, {"last_steps", it.last_steps}}; }
Fields fieldsOf(ReplayFacts& it) { return {{"calls", it.calls}, {"left_out", it.left_out}, {"faults", it.faults}}; }
Fields fieldsOf(RunLength& it) { return {{"calls", it.calls}, {"seconds", it.seconds}}; }
Fields fieldsOf(MemberFacts& it) { return {{"host", it.host}, {"settings", it.settings}, {"job_hosts", it.job_hosts}}; }
Fields fieldsOf(CommandFacts& it) {
  return {{"line", it.line}, {"members", it.members}, {"pass_after", it.pass_after}, {"faults", it.faults},
          {"own_fault", it.own_fault}, {"stalled_in", it.stalled_in}, {"failed_at", it.failed_at},
          {"start_seconds", it.start_seconds}, {"cut_short", it.cut_short}, {"obstacle", it.obstacle},
          {"unseen", it.unseen}};
}
Fields fieldsOf(RecentCall& it) {
  return {{"function", it.function}, {"text", it.text}, {"finished", it.finished}, {"unfinished", it.unfinished}};
}
Fields fieldsOf(RankActivity& it) {
  return {{"rank", it.rank}, {"host", it.host}, {"pid", it.pid}, {"state", it.state}, {"place", it.place},
          {"calls", it.calls}};
}
Fields fieldsOf(RankWait& it) { return {{"waiters", it.waiters}, {"awaited", it.awaited}, {"text", it.text}}; }
Fields fieldsOf(JobActivity& it) { return {{"summary", it.summary}, {"ranks", it.ranks}, {"waits", it.waits}}; }
Fields fieldsOf(Evidence& it) {
  return {{"plan", it.plan}, {"ranks", it.ranks}, {"hosts", it.hosts}, {"network", it.network}, {"stages", it.stages},
          {"incidents", it.incidents}, {"links", it.links}, {"measurements", it.measurements}, {"trials", it.trials},
          {"search", it.search}, {"stacks", it.stacks}, {"unkillable_ranks", it.unkillable_ranks},
          {"early_end", it.early_end}, {"logs", it.logs}, {"replay", it.replay}, {"job", it.job},
          {"bisect", it.command}, {"first_warning", it.first_warning}, {"nccl_build", it.nccl_build},
          {"burn_in", it.burn_in},
          {"stage_results", &it.stage_results, writeStageResults, readStageResults}};
}
Fields fieldsOf(Reproducer& it) {
  return {{"ranks", it.ranks}, {"bytes", it.bytes}, {"command", it.command}, {"nccl_tests", it.nccl_tests},
          {"calls", it.calls}, {"where", it.where}};
}
Fields fieldsOf(JobSummary& it) {
  return {{"name", it.name}, {"status", it.status}, {"restarted", it.restarted}, {"hosts", it.hosts}};
}
Fields fieldsOf(Report& it) {
  return joined(fieldsOf(it.evidence), {{"schema", it.schema}, {"version", it.version}, {"created", it.created},
          {"simulated", it.simulated}, {"complete", it.complete}, {"redacted", it.redacted}, {"omitted", it.omitted},
          {"files", it.files}, {"jobs", it.jobs}, {"status", it.verdict.status}, {"findings", it.verdict.findings},
          {"host_table", &it.host_table, writeHostTable, readHostTable},
          {"workaround", it.verdict.workaround}, {"reproducer", it.verdict.reproducer}});
}
// clang-format on

}  // namespace ncclprobe
