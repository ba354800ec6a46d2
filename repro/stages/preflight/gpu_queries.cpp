#include "repro/stages/preflight/gpu_queries.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "evidence/nvidia_smi_text.hpp"
#include "watchdog/child_process.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kQueryCap{15};  // Without persistence mode, starting eight GPUs takes many seconds.
constexpr Seconds kForQueryWorker{5};
constexpr double kShareOfBudget = 0.1;

std::string whyNoAnswer(const Incident& incident) {
  const std::string& message = incident.groups.front().message;
  return message.empty() ? "it did not answer in time" : message;
}

}  // namespace

std::vector<Attachment> queryGpus(WorkerPool& pool, const std::vector<int>& ranks, Seconds budget) {
  std::vector<Batch> batches;
  std::vector<WorkerId> workers;
  for (int rank : ranks) {
    for (const GpuQuery& query : kGpuQueries) {
      workers.push_back(pool.start(rank, {}, /*spare=*/true));
      batches.push_back(
          {{workers.back(), {.task = Task::OfStage, .handle = query.command, .stage = Stage::Preflight}}});
    }
  }
  pool.nameWaits("nvidia-smi, for the bundle");
  Deadlines deadlines = pool.deadlines();
  // A short budget is that of a prolog or a health check, which has other things to do in its time.
  deadlines.init = std::min(kQueryCap + kForQueryWorker, kShareOfBudget * budget);
  std::vector<BatchResult> results;
  try {
    results = pool.perform(batches, Stage::Preflight, deadlines);
  } catch (const RunEnded& ended) {
    results.assign(batches.size(), {.incident = Incident{.groups = {{.message = ended.what()}}}});
  }
  pool.kill(workers);

  std::vector<Attachment> files;
  auto result = results.begin();
  for (int rank : ranks) {
    std::string reasons;
    for (const GpuQuery& query : kGpuQueries) {
      const auto& [replies, incident] = *result++;
      if (incident) {
        reasons += fmt::format("{}: {}\n", query.command, printable(whyNoAnswer(*incident)));
      } else {
        files.push_back({hostFolder(rank) + "/" + query.file, replies.at(rank).handle});
      }
    }
    if (!reasons.empty()) files.push_back({hostFolder(rank) + "/" + kNotCollectedFile, reasons});
  }
  return files;
}

std::optional<std::string> answerGpuQuery(const std::string& request) {
  if (std::ranges::count(kGpuQueries, request, &GpuQuery::command) == 0) return std::nullopt;
  const auto [output, status] = watchdog::runCommand(words(request), currentEnvironment(), kQueryCap);
  if (!status) throw Error(ErrorKind::System, fmt::format("it did not end within {:g} s", kQueryCap.count()));
  return evidence::reportableNvidiaSmi(output) +
         (status->failed() ? "[ncclprobe: it ended with " + describe(*status) + "]\n" : "");
}

}  // namespace ncclprobe::repro
