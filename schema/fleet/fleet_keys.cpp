// The keys of `fleet --json`, and of the table of hosts in report.json.
#include "model/fleet.hpp"
#include "schema/fleet.hpp"
#include "schema/json.hpp"

namespace ncclprobe {
namespace {

template <typename Value>
Fields rateFields(ByRateKind<Value>& it) {
  Fields fields;
  for (RateKind kind : allValues<RateKind>())
    fields.emplace_back(namesOf(kind).at(static_cast<size_t>(kind)).data(), it[kind]);
  return fields;
}

std::string oneLine(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

}  // namespace

// clang-format off
Fields fieldsOf(ComparedRate& it) {
  return {{"gbps", it.gbps}, {"part", it.part}, {"created", it.created}, {"outcome", it.standing}, {"peers", it.peers},
          {"median", it.median}, {"share", it.share}, {"slow_runs", it.slow_runs}};
}
Fields fieldsOf(Oddity& it) {
  return {{"what", it.what}, {"value", it.value}, {"usual", it.usual}, {"usual_hosts", it.usual_hosts}};
}
Fields fieldsOf(HostChange& it) {
  return {{"what", it.what}, {"before", it.before}, {"after", it.after}, {"created", it.created}};
}
Fields fieldsOf(PastRun& it) {
  return joined(rateFields(it.gbps), {{"created", it.created}, {"kind", it.kind}, {"status", it.status},
          {"blamed", it.blamed}, {"why", it.why}, {"report", it.report}});
}
Fields fieldsOf(HostRow& it) {
  return joined(rateFields(it.rates), {{"host", it.host}, {"node", it.node}, {"status", it.status},
          {"simulated", it.simulated}, {"redacted", it.redacted}, {"stale", it.stale}, {"created", it.created},
          {"report", it.report}, {"id", it.finding}, {"why", it.why}, {"remarks", it.remarks},
          {"hardware", it.hardware}, {"runs", it.runs}, {"blamed", it.blamed}, {"last_blamed", it.last_blamed},
          {"exclude", it.exclude}, {"odd", it.odd}, {"changes", it.changes}, {"history", it.history}});
}
Fields fieldsOf(UnreadReport& it) { return {{"path", it.path}, {"why", it.why}}; }
Fields fieldsOf(Fleet& it) {
  return {{"created", it.created}, {"status", it.status}, {"simulated", it.simulated}, {"hosts", it.hosts},
          {"hosts_left_out", it.hosts_left_out}};
}
// clang-format on

/// Each host is converted on its own, since the JSON of all of them would take many times their room.
std::string jsonText(const Fleet& fleet) {
  std::string text = oneLine({{"created", fleet.created},
                              {"status", fleet.status},
                              {"simulated", fleet.simulated},
                              {"reports", fleet.reports},
                              {"exclude", fleet.exclude},
                              {"unread", fleet.unread}});
  text.back() = ',';
  text += "\"hosts\":[";
  for (const HostRow& row : fleet.hosts) text += (&row == fleet.hosts.data() ? "\n" : ",\n") + oneLine(row);
  return text + "\n]}\n";
}

void writeHostTable(Json& object, const Field& field) {
  if (const auto& table = *static_cast<const decltype(Report::host_table)*>(field.member)) object[field.key] = *table;
}

void readHostTable(const Json& value, const Field& field) {
  constexpr size_t kMostRows = 4096;  // Each takes a KiB of memory, even if its text is only {}.
  if (value.is_null()) return;
  if (value.at("hosts").size() > kMostRows) throw Error(ErrorKind::Input, "its table of hosts is too long");
  *static_cast<decltype(Report::host_table)*>(field.member) = std::make_shared<Fleet>(value.get<Fleet>());
}

}  // namespace ncclprobe
