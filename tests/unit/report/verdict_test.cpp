#include "report/verdict.hpp"

#include <gtest/gtest.h>

#include "base/text.hpp"
#include "knowledge/causes.hpp"
#include "report/progress_display.hpp"
#include "report/report_files.hpp"
#include "report/small_report.hpp"

namespace ncclprobe::report {
namespace {

Finding findingCalled(const std::string& id, Severity severity) {
  return {.id = id, .severity = severity, .title = "title of " + id, .fix = "fix of " + id};
}

/// The part of the page that stands in the verdict's box.
std::string boxOf(const Report& report) {
  const std::string page = pageText(report);
  const size_t start = page.find("<div class='verdict");
  return page.substr(start, page.find("</div>", start) - start);
}

TEST(VerdictText, OfAHealthyRunShowsWhatWasNotTested) {
  Report report{.verdict = {.status = Status::Healthy}};
  for (const char* id : {"a", "b", "c", "d", "e", "f"})
    report.verdict.findings.push_back(findingCalled(id, Severity::Info));
  for (const Finding& note : report.verdict.findings) {
    EXPECT_TRUE(contains(verdictText(report), note.title)) << note.id;
    EXPECT_TRUE(contains(boxOf(report), note.title)) << note.id;
  }
}

TEST(VerdictText, ShowsASecondErrorWithItsFixAndNamesAllThatIsLeftOut) {
  Report report{.verdict = {.status = Status::Failed}};
  std::vector<Finding>& findings = report.verdict.findings;
  findings = {findingCalled("first", Severity::Error), findingCalled("second", Severity::Error)};
  for (const char* id : {"w1", "w2", "w3", "w4", "w5"}) findings.push_back(findingCalled(id, Severity::Warning));
  findings.push_back(findingCalled("note", Severity::Info));
  const std::string text = verdictText(report);
  for (const char* part : {"title of second", "fix of second", "title of note"})
    EXPECT_TRUE(contains(text, part)) << part << " is not in\n" << text;
  EXPECT_TRUE(contains(boxOf(report), "title of second"));

  for (int number = 6; number <= 40; ++number)
    findings.push_back(findingCalled("w" + std::to_string(number), Severity::Warning));
  const std::string crowded = verdictText(report, "report.html");
  EXPECT_LE(std::ranges::count(crowded, '\n'), 24) << crowded;
  EXPECT_TRUE(contains(crowded, "--verbose has more: w")) << crowded;
  EXPECT_TRUE(contains(verdictText(report, "", {.verbose = true}), "title of w40"));
}

TEST(VerdictText, CutsNoFixShortEvenOnANarrowScreen) {
  for (const knowledge::Cause& cause : knowledge::kCauses) {
    Report report{.verdict = {.status = Status::Failed, .findings = {findingCalled("a", Severity::Error)}}};
    report.verdict.findings[0].fix = std::string(cause.fix) + " END";
    EXPECT_TRUE(contains(verdictText(report, "", {.width = 40}), "END")) << cause.id;
  }
}

TEST(Progress, WithdrawsASuspectUnlessItWasOnlyWidenedToItsHost) {
  testing::internal::CaptureStdout();
  ProgressDisplay display(stdout, {});
  for (const Culprit& culprit : {Culprit{CulpritKind::Gpu, {3}, {"a"}}, Culprit{CulpritKind::Gpu, {0}, {"a"}},
                                 Culprit{CulpritKind::Host, {}, {"a"}}})
    display.searchImproved({.search = SearchResult{.culprits = {culprit}}});
  const std::string text = testing::internal::GetCapturedStdout();
  EXPECT_TRUE(contains(text, "withdrawn: further runs do not single out rank 3")) << text;
  EXPECT_FALSE(contains(text, "single out rank 0")) << text;
}

TEST(VerdictText, ShortensTheLongPathOfAQuotedLine) {
  Report report{.verdict = {.status = Status::Failed, .findings = {findingCalled("a", Severity::Error)}}};
  report.verdict.findings[0].evidence = {"/scratch/team/experiments/run-17/logs/attempt_0/5/stderr.log:12: a/b"};
  EXPECT_TRUE(contains(verdictText(report), "  Why       .../logs/attempt_0/5/stderr.log:12: a/b\n"))
      << verdictText(report);
  EXPECT_TRUE(contains(verdictText(report, "", {.verbose = true}), "/scratch/team/"));
}

TEST(VerdictText, BreaksALongCommandOnlyWhereAShellAllowsIt) {
  const std::string quoted = "'" + std::string(40, 'b') + " " + std::string(20, 'c') + "'";
  const Report report{
      .verdict = {.actions = {{.commands = {"export A=" + std::string(50, 'a') + " B=" + quoted + "  # it's so"}}}}};
  const std::vector<std::string> lines = split(verdictText(report), '\n');
  EXPECT_EQ(lines.at(1), "  Run now   export A=" + std::string(50, 'a') + " \\");
  EXPECT_EQ(trim(lines.at(2)), "B=" + quoted);
  EXPECT_EQ(trim(lines.at(3)), "# it's so");
}

TEST(VerdictText, PointsToTheScriptForAVeryLongReproducer) {
  const Report report{.verdict = {.status = Status::Failed, .reproducer = {{.command = std::string(5000, 'x')}}}};
  EXPECT_TRUE(contains(verdictText(report, "", {.verbose = true}), "run the report's reproduce.sh"));
}

TEST(SmallReport, KeepsTheVerdictInEveryFormDownToOneBlock) {
  Report report{.verdict = {.status = Status::Failed}};
  report.verdict.findings.resize(50, findingCalled("p2p-broken", Severity::Error));
  report.evidence.ranks.resize(64);
  report.evidence.trials.resize(100);
  size_t forms = 0;
  writeLargestForm(report, [&](std::string_view json) {
    ASSERT_TRUE(looksLikeReport(json));
    const Report form = parseReport(json, "report.json");
    EXPECT_EQ(form.verdict.status, Status::Failed);
    EXPECT_EQ(form.verdict.findings.at(0).id, "p2p-broken");
    EXPECT_EQ(form.omitted.size(), forms++);
    if (json.size() > 4096) throw systemError("cannot write", ENOSPC);
  });
  EXPECT_EQ(forms, 4U);
}

}  // namespace
}  // namespace ncclprobe::report
