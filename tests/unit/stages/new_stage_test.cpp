// A stage that the product knows nothing of, with its own worker task, result type and progress line.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.hpp"
#include "report/live_report.hpp"
#include "report/redaction/redaction.hpp"
#include "report/report_files.hpp"
#include "repro/supervisor.hpp"
#include "repro/worker.hpp"
#include "schema/json.hpp"
#include "schema/report.hpp"

namespace ncclprobe::repro {
namespace {

namespace fs = std::filesystem;

struct Number {
  int value = 0;
};
Fields fieldsOf(Number& it) { return {{"value", it.value}}; }

struct Squares {
  static constexpr Stage kStage{"squares"};
  std::vector<std::string> hosts;
  std::vector<int> values;
};
Fields fieldsOf(Squares& it) { return {{"hosts", it.hosts}, {"values", it.values}}; }

/// Has each rank's worker square a number. A worker refuses 3, and hangs on 5.
class SquaresStage final : public ProbeStage {
 public:
  explicit SquaresStage(int first) : first_(first) {}

  [[nodiscard]] Stage key() const override { return Squares::kStage; }
  [[nodiscard]] bool applies(const StageContext& context) const override { return context.probe.plan().runs(key()); }

  StageResult run(StageContext& context) override {
    ProbeRun& probe = context.probe;
    const RankWorkers workers = probe.start(probe.allRanks(), {});
    const auto request = [&](int rank) { return taskRequest(key(), Number{first_ + rank}); };
    const std::vector<BatchResult> results = probe.askEach(workers, request, key());
    const bool failed = !probe.recordIncidents(workers, results).empty();
    probe.stop(workers);
    if (failed) return {probe.evidence().incidents.back().outcome, describeSymptom(probe.evidence().incidents.back())};
    Squares squares;
    for (const BatchResult& result : results) {
      const auto& [rank, reply] = *result.replies.begin();
      squares.hosts.push_back(probe.facts(rank).host);
      squares.values.push_back(decode<Number>(reply.handle).value);
    }
    return {Outcome::Pass, fmt::format("{} numbers squared", results.size()), encode(squares)};
  }

  std::string workerTask(const std::string& request, const StepPublisher& publish) override {
    const int value = decode<Number>(request).value;
    publish({.activity = Activity::StageTask, .phase = Phase::Enqueued});
    if (value == 3) throw Error(ErrorKind::System, "three is refused");
    if (value == 5) pause();
    return encode(Number{value * value});
  }

 private:
  int first_;
};

/// The tests below start this program again as their worker.
TEST(Worker, DISABLED_Serves) {
  watchdog::SupervisorLink link;
  serveRequests(link, {std::make_shared<SquaresStage>(0)}, [](const Request&) { return Reply{}; });
}

class NewStage : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  /// Runs a probe on two ranks, which ends this process. Its progress goes to stderr.
  void runFrom(int first, bool chosen = true, bool reportThrows = false) const {
    ProbeSetup setup{
        .plan = {.all_stages = {Squares::kStage}, .stall_timeout = 0.3},
        .stages = {std::make_shared<SquaresStage>(first)},
        .launch = launch::bareLaunch(),
        .local_ranks = 2,
        .environment = currentEnvironment(),
        .commands = {{fs::read_symlink("/proc/self/exe"), "--gtest_also_run_disabled_tests", "--gtest_filter=Worker.*"},
                     {"true"}},
        .simulate = [](const Placement& place) { return SimulatedRank{fmt::format("gpu0{}", place.rank)}; }};
    if (!chosen) setup.plan.stages.clear();
    const auto output = report::makeLiveReport(
        {.folder = folder_, .nagios = true}, false, false, [&](Evidence evidence, const std::string&) {
          if (reportThrows && !evidence.early_end) throw std::out_of_range("no such rank");
          return Report{.complete = true, .verdict = {.status = Status::Healthy}, .evidence = std::move(evidence)};
        });
    supervise(setup, *output);
  }

  [[nodiscard]] Report saved() const {
    return parseReport(readRegularFile(folder_ / "report.json", 1 << 20), "report");
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("ncclprobe-stage-test-{}", getpid());
};

TEST_F(NewStage, RunsItsTaskAndItsResultReachesTheSavedReport) {
  EXPECT_EXIT(runFrom(10), testing::ExitedWithCode(0), "squares +ok +2 numbers squared");
  const Report report = saved();
  EXPECT_EQ(report.evidence.outcomeOf(Squares::kStage), Outcome::Pass);
  EXPECT_EQ(stageResult<Squares>(report.evidence).value().values, (std::vector{100, 121}));
  EXPECT_NE(report::pageText(report).find("squares: pass"), std::string::npos);

  const Squares shared = stageResult<Squares>(report::redacted(report, {}).evidence).value();
  EXPECT_EQ(shared.hosts, (std::vector<std::string>{"host-1", "host-2"}));
}

TEST_F(NewStage, AnErrorInItsTaskIsAnIncident) {
  EXPECT_EXIT(runFrom(2), testing::ExitedWithCode(0), "squares +FAIL +the squares stage fails");
  const Incident incident = saved().evidence.incidents.at(0);
  EXPECT_EQ(incident.stage, Squares::kStage);
  EXPECT_EQ(incident.groups.at(0).message, "three is refused");
  EXPECT_EQ(incident.ranksIn(Role::Failed), std::vector{1});
}

TEST_F(NewStage, AHangInItsTaskEndsAtTheStallTimeout) {
  EXPECT_EXIT(runFrom(5), testing::ExitedWithCode(0), "squares +HANG +the squares stage hangs");
  EXPECT_LT(saved().evidence.incidents.at(0).waited_seconds, 30);
}

TEST_F(NewStage, ItsFailureReachesTheExitCodeThoughTheReportCannotBeMade) {
  EXPECT_EXIT(runFrom(2, true, true), testing::ExitedWithCode(2), "the status is failed.*no such rank");
}

TEST_F(NewStage, IsSkippedWhereItDoesNotApply) {
  EXPECT_EXIT(runFrom(10, false), testing::ExitedWithCode(0), "");
  EXPECT_FALSE(saved().evidence.outcomeOf(Squares::kStage));
  EXPECT_FALSE(stageResult<Squares>(saved().evidence));
}

TEST(SavedPlan, OpensWithAnyLauncherAndKeepsWhatRelease010Meant) {
  const auto trusts = [](const std::string& keys) {
    return parseReport(R"({"schema": 1, "plan": {)" + keys + "}}", "report")
        .evidence.plan.value()
        .launcher.trusts_node_name;
  };
  EXPECT_TRUE(trusts(R"("launcher": "srun")"));
  EXPECT_FALSE(trusts(R"("launcher": "mpirun")"));
  EXPECT_FALSE(trusts(R"("launcher": "of-a-later-release", "trusts_node_name": false)"));
  EXPECT_THROW(trusts(R"("stages": ["\u001b[2J"])"), Error);
}

}  // namespace
}  // namespace ncclprobe::repro
