#include "diagnosis/diagnosis.hpp"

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

Verdict diagnose(const Evidence& evidence) { return resolve(evidence, allDetectors()); }

bool waitsForFiles(const Evidence& evidence) { return calls::waitsForFiles(evidence); }

bool mayUseGpus(const Evidence& evidence) { return readyForTests(evidence); }

}  // namespace ncclprobe::diagnosis
