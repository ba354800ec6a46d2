// The answers of NCCL's RAS service. Its JSON is read by keys, as some releases leave out commas.
#include <algorithm>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/readers/reader.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr size_t kMostNamed = 256;
constexpr size_t kHostBytes = 64;
/// An answer may be followed by any amount of other text.
constexpr int kMostIdleLines = 40;

void addCulprit(std::optional<Sighting>& sighting, const Quote& where, int rank, const std::string& host) {
  if (!sighting) sighting = Sighting{.first = where};
  if (sighting->ranks.empty() && rank >= 0) sighting->first = where;
  if (++sighting->count > kMostNamed) return;
  if (rank >= 0 && std::ranges::count(sighting->ranks, rank) == 0) sighting->ranks.push_back(rank);
  if (!host.empty() && std::ranges::count(sighting->hosts, host) == 0) sighting->hosts.push_back(host);
}

class RasReader : public Reader {
 public:
  [[nodiscard]] std::vector<std::string_view> phrases() const override {
    return {"Job summary", "Communicators...", "\"communicators", "\"missing_ranks\"",
            "INCOMPLETE",  "MISMATCH",         "considered dead"};
  }

  bool read(const Line& line, FactCollector& collector) override {
    idle_ = (contains(line.text, "\":") ? readJson(line, collector) : readText(line, collector)) ? 0 : idle_ + 1;
    if (idle_ <= kMostIdleLines) return true;
    endText(collector);
    return false;
  }

  void endText(FactCollector& collector) override {
    compareCounts(collector);
    *this = {};
  }

 private:
  enum class Section { Other, Missing, Counts, Errors };
  struct Member {
    int rank = -1;
    std::string host;
    int64_t launched = 0;
    Quote where;
  };

  bool readText(const Line& line, FactCollector& collector) {
    const std::string_view text = line.text;
    if (contains(text, "Missing communicator data") || contains(text, "considered dead")) {
      section_ = Section::Missing;
    } else if (contains(text, "different collective operation counts") ||
               (contains(text, "have different") && contains(text, "counts"))) {
      compareCounts(collector);
      section_ = Section::Counts;
    } else if (contains(text, "ranks have different status") || contains(text, "TIMEOUT") ||
               contains(text, "Warnings")) {
      section_ = Section::Other;
    } else if (contains(text, "Asynchronous error") || contains(text, "Initialization error")) {
      section_ = Section::Errors;
      collector.note("ras-error", line);
    } else if (contains(text, " RUNNING ")) {
      collector.note("ras-running", line);
    } else if (contains(text, " on node ") || contains(text, " launched ")) {
      readMember(line, collector);
    } else {
      return contains(text, "Job summary") || contains(text, "Communicators...") || contains(text, "#");
    }
    collector.recognise();
    return true;
  }

  void readMember(const Line& line, FactCollector& collector) {
    const std::string_view text = line.text;
    const int rank = numberAfter(text, "Rank ").value_or(-1);
    const std::string host(upTo(after(text, " on node ")).substr(0, kHostBytes));
    if (section_ == Section::Missing) addCulprit(collector.facts().unresponsive, quote(line), rank, host);
    if (section_ != Section::Counts) return;
    if (contains(text, " launched ")) launched_ = numberAfter<int64_t>(text, "operation ").value_or(0);
    addMember({rank, host, launched_, quote(line)});
  }

  bool readJson(const Line& line, FactCollector& collector) {
    bool known = false;
    quoted_.reset();
    std::string_view rest = line.text;
    for (size_t end = rest.find("\":"); end != std::string_view::npos; end = rest.find("\":")) {
      const std::string_view before = rest.substr(0, end);
      rest.remove_prefix(end + 2);
      known |= readKey(before.substr(before.rfind('"') + 1), upTo(rest, ",}"), line, collector);
    }
    if (known) collector.recognise();
    return known;
  }

  bool readKey(std::string_view key, std::string_view value, const Line& line, FactCollector& collector) {
    if (key == "hash" || key == "missing_ranks") {
      compareCounts(collector);
      section_ = key == "hash" ? Section::Counts : Section::Missing;
    } else if (key == "rank") {
      current_ = {.rank = numberAfter(value, "").value_or(-1)};
    } else if (key == "host") {
      current_.host = upTo(after(value, "\"")).substr(0, kHostBytes);
    } else if ((key == "unresponsive" || key == "considered_dead") && value.starts_with("true")) {
      addCulprit(collector.facts().unresponsive, quoteOnce(line), current_.rank, current_.host);
    } else if ((key == "async_error" || key == "init_state") && !value.starts_with('0') && !value.starts_with('7')) {
      collector.note("ras-error", line);
    } else if (key == "collective_counts") {
      collector.note("ras-running", line);
      current_.where = quoteOnce(line);
      addMember(current_);
    } else if (key.starts_with("All") || key.starts_with("Reduce") || key == "Broadcast") {
      if (!members_.empty()) members_.back().launched += numberAfter<uint32_t>(value, "").value_or(0);
    } else {
      return key.starts_with("communicators");
    }
    return true;
  }

  /// JSON without line breaks has many ranks on one line, and quoting that line for each would be slow.
  const Quote& quoteOnce(const Line& line) { return quoted_ ? *quoted_ : quoted_.emplace(quote(line)); }

  void addMember(Member member) {
    if (members_.size() >= kMostNamed) member.where = {};
    if (std::ssize(members_) < kMostRanks) members_.push_back(std::move(member));
  }

  void compareCounts(FactCollector& collector) {
    if (members_.empty()) return;
    const auto [least, most] = std::ranges::minmax_element(members_, {}, &Member::launched);
    for (const Member& member : members_) {
      if (member.launched != least->launched || member.launched == most->launched) continue;
      addCulprit(collector.facts().behind, member.where.line > 0 ? member.where : members_.front().where, member.rank,
                 member.host);
    }
    members_.clear();
  }

  Section section_ = Section::Other;
  int idle_ = 0;
  int64_t launched_ = 0;
  std::optional<Quote> quoted_;
  Member current_;
  std::vector<Member> members_;
};

}  // namespace

std::unique_ptr<Reader> rasReader() { return std::make_unique<RasReader>(); }

}  // namespace ncclprobe::evidence
