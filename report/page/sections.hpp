#pragma once

#include "report/page/html.hpp"
#include "report/suspects.hpp"

// The parts of report.html. The size of each is bounded, whatever the rank count.
namespace ncclprobe::report {

Html verdictSection(const Report& report);
/// It is empty unless a job was watched or attached to.
Html jobSection(const Report& report);
Html topologySection(const Report& report, const Suspects& suspects);
Html matrixSection(const Report& report, const Suspects& suspects);
/// It is empty if the stage did not run.
Html fabricSection(const Report& report, const Suspects& suspects);
Html bandwidthSection(const Report& report);
Html progressSection(const Report& report);
Html trialsSection(const Report& report);
Html stacksSection(const Report& report);
Html logsSection(const Report& report);
Html systemSection(const Report& report);

}  // namespace ncclprobe::report
