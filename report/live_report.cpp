#include "report/live_report.hpp"

#include <fmt/core.h>

#include <fstream>

#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "report/progress_display.hpp"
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
      : options_(std::move(options)),
        simulated_(simulated),
        namesHost_(namesHost),
        diagnose_(std::move(diagnose)),
        screen_(screenOf(options_.textStream(), options_.verbose)),
        progress_(options_.textStream(), screen_) {}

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
    if (simulated_) progress_.note("SIMULATED: no GPU is used, and nothing below describes this machine");
    checkpoint(evidence);
    return folderPath();
  }

  Status stageEnded(Stage stage, const std::string& summary, Seconds took, const Evidence& evidence) override {
    const Report soFar = checkpoint(evidence);
    progress_.stageEnded(stage, summary, took, soFar);
    return soFar.verdict.status;
  }

  Status roundEnded(std::span<const Trial> trials, const Evidence& evidence, Seconds budgetLeft) override {
    progress_.roundEnded(trials, evidence, budgetLeft);
    return checkpointIfDue(evidence);
  }

  void cycleEnded(const Evidence& evidence) override {
    progress_.cycleEnded();
    checkpointIfDue(evidence);
  }

  Status commandRan(const Evidence& evidence, Seconds budgetLeft) override {
    progress_.commandRan(evidence, budgetLeft);
    return checkpoint(evidence).verdict.status;
  }

  void note(const std::string& text) override { progress_.note(text); }

  void searchImproved(const Evidence& evidence) override {
    if (progress_.searchImproved(evidence)) checkpointIfDue(evidence);
  }

  void waiting(const std::string& what, Seconds waited, Seconds limit) override {
    progress_.waiting(what, waited, limit);
  }

  void refused(const Error& error) override {
    complain(error.what());
    verdict_ = fmt::format("UNTESTED: {}\n", printable(error.what()));
    if (options_.nagios) say(nagiosRefusal(error.what()));
  }

  void offerHosts(const QueryHosts& query) override {
    if (folder_) folder_->offerHosts(query);
  }

  Status finish(const Evidence& evidence) override {
    progress_.end(evidence);
    Report report = diagnose_(evidence, folderPath());
    const Status status = report.verdict.status;
    const bool foundSomething = status == Status::Failed || status == Status::Degraded || !report.complete;
    const bool keep = folder_ && (options_.folder || foundSomething);
    const Extent extent = foundSomething || options_.redact ? Extent::Bundle : Extent::Page;
    if (folder_ && !keep) folder_->discard();
    // After Ctrl-C a launcher leaves about a second, so what matters most comes first.
    const bool saved = keep && save(report, extent);
    verdict_ = verdictText(report, "", screen_.plain());
    show("\n" + verdictText(report, "", screen_));
    tellMonitors(report);
    const bool jsonFirst = options_.json && !report.complete;
    if (jsonFirst) say(jsonText(report));
    const std::string location = saved ? addVendorReport(report, extent) : keep ? folder_->verdictPath() : "";
    if (options_.json && !jsonFirst) say(jsonText(report));  // Only now is its list of files certain.
    const std::string place = locationRow(
        namesHost_ && !location.empty() ? fmt::format("{}\n(on {})", location, thisHost()) : location, screen_);
    show(place);
    verdict_ += place;
    return status;
  }

  [[nodiscard]] std::string shownVerdict() const override { return verdict_; }

  /// Kubernetes mounts that file, so it cannot be replaced, and keeps only its last 4096 bytes.
  void passOn(const std::string& verdict, bool show) override {
    constexpr size_t kLongestMessage = 4096;
    if (show) say(verdict, options_.textStream());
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

  void show(const std::string& text) const { say(text, options_.textStream()); }

  OutputOptions options_;
  bool simulated_;
  bool namesHost_;
  Diagnose diagnose_;
  Screen screen_;
  ProgressDisplay progress_;
  std::optional<ReportFolder> folder_;
  std::string verdict_;
  Instant checkpointDue_;
  Status statusSoFar_ = Status::Untested;
  bool complained_ = false;
};

}  // namespace

void printVerdict(const Report& report, const std::string& location, const OutputOptions& options) {
  say(verdictText(report, location, screenOf(options.textStream(), options.verbose)), options.textStream());
  if (options.json) say(jsonText(report));
}

std::unique_ptr<Observer> makeLiveReport(OutputOptions options, bool simulated, bool namesHost, Diagnose diagnose) {
  return std::make_unique<LiveReport>(std::move(options), simulated, namesHost, std::move(diagnose));
}

}  // namespace ncclprobe::report
