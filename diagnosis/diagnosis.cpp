#include "diagnosis/diagnosis.hpp"

#include <algorithm>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/calls/job.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "diagnosis/resolver.hpp"

namespace ncclprobe::diagnosis {

Detectors allDetectors() {
  Detectors all;
  for (auto family :
       {callDetectors,       comparisonDetectors, culpritDetectors,     deviceDetectors,     differenceDetectors,
        driverDetectors,     gpuDetectors,        libraryDetectors,     logOutcomeDetectors, messageDetectors,
        networkDetectors,    pciDetectors,        peerDetectors,        processDetectors,    rdmaDetectors,
        runDetectors,        settingDetectors,    suspectDetectors,     symptomDetectors,    watchdogDetectors,
        workaroundDetectors, coverageDetectors,   speedDetectors,       endingDetectors,     completionDetectors,
        ncclNoteDetectors,   fallbackDetectors,   libraryWaitDetectors, cudaErrorDetectors,  listedPortDetectors,
        stackDetectors,      toolDetectors,       inputDetectors,       fabricDetectors}) {
    for (Detector& detector : family()) all.push_back(std::move(detector));
  }
  return all;
}

Verdict diagnose(const Evidence& evidence) {
  return resolve(evidence, evidence.command ? commandDetectors() : allDetectors());
}

bool showsHang(const Report& report) {
  const std::optional<JobCalls>& job = report.evidence.calls;
  if (!job || calls::waitsForFiles(report.evidence)) return false;
  return std::ranges::any_of(job->processes, &ProcessCalls::stalled) ||
         (job->alarmed && report.verdict.status == Status::Failed);
}

bool mayUseGpus(const Evidence& evidence) { return readyForTests(evidence); }

}  // namespace ncclprobe::diagnosis
