#include "schema/report.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "schema/json.hpp"
#include "schema/json_limits.hpp"
#include "schema/list_parser.hpp"

namespace ncclprobe {
namespace {

constexpr size_t kMostRecords = 1 << 18;
constexpr size_t kMostListedCalls = 1 << 25;

/// One of the lists that grow with the job. As JSON they would take several times the room, so each element is
/// converted as soon as it is parsed.
template <typename Record>
class LongList {
 public:
  /// It converts no more than `length` elements, and drops the rest.
  explicit LongList(size_t length) : length_(length) {}

  ListReader reader() {
    return {[this] { *this = LongList(length_); }, [this](const Json& element) { return take(element); }};
  }

  void moveTo(std::vector<Record>& records) {
    if (!records_.empty()) records = std::move(records_);
  }

 private:
  /// The first bad element is left in the JSON, whose own conversion then reports it after the other checks.
  bool take(const Json& element) {
    if (damaged_ || records_.size() == length_) return true;
    records_.reserve(length_);
    try {
      records_.push_back(element.get<Record>());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception&) {
      damaged_ = true;
    }
    return !damaged_;
  }

  size_t length_;
  bool damaged_ = false;
  std::vector<Record> records_;
};

/// Each record takes up to a KiB of memory, even if its text is only {}.
std::optional<std::string> listWithTooManyRecords(const ListLengths& lengths) {
  for (const char* list : {"ranks", "hosts", "trials", "findings"}) {
    if (lengths.contains(list) && lengths.at(list) > kMostRecords) return list;
  }
  return std::nullopt;
}

/// A trial lists its calls as ranges, so a few bytes can stand for a million.
void checkListedCalls(const Json& report) {
  const Json::json_pointer place("/workload/calls");
  size_t calls = 0;
  if (!report.contains("trials")) return;
  for (const Json& trial : report["trials"]) {
    if (trial.contains(place)) calls += parseRanges(trial[place].get<std::string>()).size();
    if (calls > kMostListedCalls)
      throw Error(ErrorKind::Input, fmt::format("its trials list more than {} calls", kMostListedCalls));
  }
}

using Meaning = ReportTexts::Meaning;

/// The values of these keys are our own words. They must stay readable even if a host has the same name.
constexpr std::string_view kVocabularyKeys =
    " access activity collective collectives compute_mode confidence created explains fabric id kind launcher method op"
    " ops origin outcome phase purpose reason result role scope severity stage stages status switches transports type"
    " types virtualization all_stages sign doing ";
constexpr std::string_view kHostKeys = " host hosts nodes from to silent_hosts ";
constexpr std::string_view kVersionKeys = " version bios kernel_module ";
constexpr std::string_view kMapsByHost = " per_host interfaces working ";

bool listed(std::string_view list, const std::string& key) { return contains(list, " " + key + " "); }

/// `path` holds the keys that lead to `value`.
void walk(Json& value, std::vector<std::string>& path, const ReportTexts::Rewrite& rewrite) {
  const std::string key = path.empty() ? "" : path.back();
  if (value.is_array()) {
    for (Json& element : value) walk(element, path, rewrite);
  } else if (value.is_string()) {
    const bool host = listed(kHostKeys, key) || (path.size() == 2 && path[0] == "hosts" && key == "name");
    const Meaning meaning = host ? Meaning::Host : listed(kVersionKeys, key) ? Meaning::Version : Meaning::Text;
    value = rewrite(meaning, value.get_ref<const std::string&>());
  } else if (value.is_object()) {
    const bool byHost = listed(kMapsByHost, key);
    const bool byValue = path.size() == 3 && path[0] == "logs" && (path[1] == "traits" || path[1] == "settings");
    Json rewritten = Json::object();
    for (auto& [name, member] : value.get_ref<Json::object_t&>()) {
      const bool data = byHost || byValue;
      path.push_back(data ? "" : name);
      if (data || !listed(kVocabularyKeys, name)) walk(member, path, rewrite);
      path.pop_back();
      if (data) rewritten[rewrite(byHost ? Meaning::Host : Meaning::Text, name)] = std::move(member);
    }
    if (byHost || byValue) value = std::move(rewritten);
  }
}

}  // namespace

std::string jsonText(const Report& report) {
  // One value a line would triple the size of a large cluster's report.
  const int indent = report.evidence.ranks.size() <= 64 ? 1 : -1;
  return Json(report).dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

bool looksLikeReport(std::string_view start) {
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const auto has = [&](std::string_view key) { return contains(start, key); };
  return trim(start).starts_with('{') && (has("\"schema\":") || has("\"complete\":")) && has("\"findings\":");
}

bool holdsReportKeys(std::string_view start) {
  return contains(start, "\"schema\":") && contains(start, "\"simulated\":") && contains(start, "\"findings\":");
}

Report parseReport(std::string_view text, const std::string& name) {
  return parseReport(text.empty() ? TextPieces{} : TextPieces{std::string(text)}, name);
}

Report parseReport(TextPieces text, const std::string& name) {
  try {
    ListLengths lengths = checkJsonLimits(text, {"ranks", "hosts", "links", "trials", "findings"});
    const std::optional<std::string> tooLong = listWithTooManyRecords(lengths);
    if (tooLong) lengths.clear();  // No record is made for a report that will be refused.
    LongList<RankFacts> ranks(lengths["ranks"]);
    LongList<HostFacts> hosts(lengths["hosts"]);
    LongList<LinkResult> links(lengths["links"]);
    const Json json = parseWithLists(std::move(text),
                                     {{"ranks", ranks.reader()}, {"hosts", hosts.reader()}, {"links", links.reader()}});
    const int schema = json.at("schema").get<int>();
    if (schema > Report::kSchema) {
      throw Error(ErrorKind::Input,
                  fmt::format("it has schema {}, and this ncclprobe reads up to {}; use a newer ncclprobe", schema,
                              Report::kSchema));
    }
    if (tooLong) throw Error(ErrorKind::Input, fmt::format("it has more than {} {}", kMostRecords, *tooLong));
    checkListedCalls(json);
    auto report = json.get<Report>();
    ranks.moveTo(report.evidence.ranks);
    if (!std::ranges::is_sorted(report.evidence.ranks, {}, &RankFacts::rank))
      std::ranges::sort(report.evidence.ranks, {}, &RankFacts::rank);  // Ranks are looked up by binary search.
    hosts.moveTo(report.evidence.hosts);
    links.moveTo(report.evidence.links);
    return report;
  } catch (const std::exception& error) {
    throw Error(ErrorKind::Input, fmt::format("cannot open the report {}: {}", name, error.what()));
  }
}

std::set<std::string> parseReportFiles(std::string_view text) {
  checkJsonLimits(text);
  const Json json = Json::parse(text, nullptr, false);
  if (!json.is_object() || !json.contains("schema") || !json.contains("findings"))
    throw Error(ErrorKind::Input, "it is not a report");
  std::set<std::string> files;
  for (const Json& entry : json.value("files", Json::array())) {
    if (entry.is_string()) files.insert(entry.get<std::string>());
  }
  return files;
}

std::string differencesJson(const Report& good, const Report& bad, const std::vector<Difference>& found) {
  const auto side = [](const Report& report) {
    return Json{{"status", report.verdict.status},
                {"simulated", report.simulated},
                {"created", report.created},
                {"omitted", report.omitted}};
  };
  Json list = Json::array();
  for (const Difference& one : found)
    list.push_back(
        {{"topic", one.topic}, {"what", one.what}, {"good", one.good}, {"bad", one.bad}, {"where", one.where}});
  const Json json{{"good", side(good)}, {"bad", side(bad)}, {"differences", list}};
  return json.dump(1, ' ', true, Json::error_handler_t::replace) + "\n";
}

ReportTexts::ReportTexts(const Report& report) : json_(std::make_shared<Json>(report)) {}

void ReportTexts::rewrite(const Rewrite& replacement) {
  std::map<std::pair<Meaning, std::string>, std::string> seen;
  std::vector<std::string> path;
  walk(*json_, path, [&](Meaning meaning, const std::string& text) {
    const auto [entry, added] = seen.try_emplace({meaning, text});
    if (added) entry->second = replacement(meaning, text);
    return entry->second;
  });
}

Report ReportTexts::report() const { return json_->get<Report>(); }

}  // namespace ncclprobe
