#include "report/live_report.hpp"

#include <fmt/core.h>

#include <fstream>

#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "report/layout.hpp"
#include "report/progress.hpp"
#include "report/report_folder.hpp"
#include "report/summaries.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

constexpr Seconds kCheapCheckpoint{0.05};
constexpr int kWorkPerCheckpoint = 10;

class LiveReport final : public Observer {
 public:
  LiveReport(OutputOptions options, bool simulated, bool namesHost, Diagnose diagnose)
      : options_(std::move(options)), simulated_(simulated), namesHost_(namesHost), diagnose_(std::move(diagnose)) {}

  std::string begin(const Evidence& evidence) override {
    if (options_.folder) {
      folder_ = ReportFolder::named(*options_.folder, options_.overwrite);
    } else {
      try {
        folder_ = ReportFolder::dated();
      } catch (const Error& error) {
        complain(error.what());
      }
    }
    if (simulated_) show("SIMULATED: no GPU is used, and nothing below describes this machine\n");
    checkpoint(evidence);
    return folderPath();
  }

  Status stageEnded(Stage stage, const std::string& summary, Seconds took, const Evidence& evidence) override {
    const Report soFar = checkpoint(evidence);
    // With --repeat, a stage that ends as it did before says nothing new.
    const Outcome outcome = evidence.outcomeOf(stage).value_or(Outcome::NotApplicable);
    const auto [shown, first] = shownStages_.try_emplace(name(stage), outcome);
    const bool coveredByNccl = std::exchange(lastStage_, stage) == Stage::Collective && stage == Stage::Fabric;
    if (first || stage == Stage::Collective || coveredByNccl || std::exchange(shown->second, outcome) != outcome) {
      show(stageLines(stage, summary, took, soFar));
    }
    return soFar.verdict.status;
  }

  Status roundEnded(std::span<const Trial> trials, const Evidence& evidence) override {
    show(roundLines(trials, evidence, !std::exchange(bisecting_, true)));
    return checkpointIfDue(evidence);
  }

  Status commandRan(const Evidence& evidence, Seconds budgetLeft) override {
    show(commandRunLine(evidence, budgetLeft));
    return checkpoint(evidence).verdict.status;
  }

  void note(const std::string& text) override { show(hanging("", text, 6)); }

  void searchImproved(const Evidence& evidence) override {
    const SearchResult& search = evidence.search.value();
    const Change advice = search.workaround ? search.workaround->change : Change{};
    if (const Change before = std::exchange(shownAdvice_, advice); !before.empty() && before != advice)
      show(withdrawalLine(before));
    const std::string answer = bestSoFarLine(search);
    if (std::exchange(shownAnswer_, answer) == answer) return;
    show(answer);
    checkpointIfDue(evidence);
  }

  void waiting(const std::string& what, Seconds waited, Seconds limit) override {
    show(waitingLine(what, waited, limit));
  }

  void refused(const Error& error) override {
    complain(error.what());
    verdict_ = fmt::format("UNTESTED: {}\n", printable(error.what()));
    if (options_.nagios) say(nagiosRefusal(error.what()));
  }

  Status finish(const Evidence& evidence) override {
    Report report = diagnose_(evidence, folderPath());
    const Status status = report.verdict.status;
    const bool foundSomething = status == Status::Failed || status == Status::Degraded || !report.complete;
    const bool keep = folder_ && (options_.folder || foundSomething);
    const Extent extent = foundSomething || options_.redact ? Extent::Bundle : Extent::Page;
    if (folder_ && !keep) folder_->discard();
    // After Ctrl-C a launcher leaves about a second, so what matters most comes first.
    const bool saved = keep && save(report, extent);
    verdict_ = verdictText(report);
    show("\n" + verdict_);
    tellMonitors(report);
    const bool jsonFirst = options_.json && !report.complete;
    if (jsonFirst) say(jsonText(report));
    const std::string location = saved ? addVendorReport(report, extent) : keep ? folder_->verdictPath() : "";
    if (options_.json && !jsonFirst) say(jsonText(report));  // Only now is its list of files certain.
    const std::string place =
        location.empty() ? "" : locationLine(namesHost_ ? location + " on " + thisHost() : location);
    show(place);
    verdict_ += place;
    return status;
  }

  [[nodiscard]] std::string shownVerdict() const override { return verdict_; }

  /// Kubernetes mounts that file, so it cannot be replaced, and keeps only its last 4096 bytes.
  void passOn(const std::string& verdict, bool show) override {
    constexpr size_t kLongestMessage = 4096;
    if (show) say(verdict, options_.json || options_.nagios ? stderr : stdout);
    if (!options_.termination_log) return;
    const size_t kept =
        verdict.size() <= kLongestMessage ? verdict.size() : verdict.rfind('\n', kLongestMessage - 1) + 1;
    if (!(std::ofstream(*options_.termination_log) << verdict.substr(0, kept) << std::flush))
      complain("--termination-log: cannot write " + *options_.termination_log);
  }

  void leftAlone(const Evidence& evidence, const std::string& folder) override {
    const Report report = diagnose_(evidence, "");
    verdict_ = verdictText(report);
    try {
      const auto file = saveHostFile(!folder.empty() ? folder : options_.folder.value_or(datedFolderName()), report);
      if (file) complain(fmt::format("{}; what {} knows is in {}", headline(report), thisHost(), file->string()));
    } catch (const Error& error) {
      complain(fmt::format("{}; {}", headline(report), error.what()));
    }
  }

 private:
  [[nodiscard]] std::string folderPath() const { return folder_ ? folder_->path().string() : ""; }

  std::string addVendorReport(Report& report, Extent extent) {
    try {
      return folder_->addVendorReport(report, extent, options_.redact);
    } catch (const std::exception& error) {
      complain(fmt::format("the report is not saved in full: {}", error.what()));
      return folder_->verdictPath();
    }
  }

  Report checkpoint(const Evidence& evidence) {
    const Instant start = now();
    Evidence partial = evidence;
    partial.early_end = {Interruption::Running, "it was still running when this was written"};
    Report report = diagnose_(std::move(partial), folderPath());
    save(report);
    statusSoFar_ = report.verdict.status;
    const Seconds took = since(start);
    checkpointDue_ = now() + (took < kCheapCheckpoint ? Seconds(0) : kWorkPerCheckpoint * took);
    return report;
  }

  /// The report grows with every round, so writing it after each would take a long search quadratic time.
  Status checkpointIfDue(const Evidence& evidence) {
    if (now() >= checkpointDue_) checkpoint(evidence);
    return statusSoFar_;
  }

  bool save(Report& report, std::optional<Extent> toFollow = {}) {
    try {
      if (folder_) folder_->save(report, toFollow);
      return true;
    } catch (const Error& error) {
      if (!std::exchange(complained_, true) || toFollow)
        complain(fmt::format("the report is not saved in full: {}", error.what()));
      return false;
    }
  }

  void tellMonitors(const Report& report) const {
    if (options_.nagios) say(nagiosLine(report));
    try {
      if (options_.prometheus) replaceOrRemove(*options_.prometheus, prometheusText(report));
    } catch (const Error& error) {
      complain(fmt::format("--prometheus: {}", error.what()));
    }
  }

  void show(const std::string& text) const { say(text, options_.json || options_.nagios ? stderr : stdout); }

  OutputOptions options_;
  bool simulated_;
  bool namesHost_;
  Diagnose diagnose_;
  std::optional<ReportFolder> folder_;
  std::string verdict_;
  std::string shownAnswer_;
  Change shownAdvice_;
  std::map<std::string, Outcome> shownStages_;
  Instant checkpointDue_;
  Status statusSoFar_ = Status::Untested;
  Stage lastStage_;
  bool bisecting_ = false;
  bool complained_ = false;
};

}  // namespace

std::unique_ptr<Observer> makeLiveReport(OutputOptions options, bool simulated, bool namesHost, Diagnose diagnose) {
  return std::make_unique<LiveReport>(std::move(options), simulated, namesHost, std::move(diagnose));
}

}  // namespace ncclprobe::report
