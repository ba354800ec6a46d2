#pragma once

#include "report/page/html.hpp"
#include "report/suspects.hpp"

// The parts of report.html. The size of each is bounded, whatever the rank count. One that has nothing to show is
// empty, and is left out.
namespace ncclprobe::report {

Html verdictSection(const Report& report);
Html partsSection(const Report& report);
Html speedSection(const Report& report);
Html jobSection(const Report& report);
Html topologySection(const Report& report, const Suspects& suspects);
Html matrixSection(const Report& report, const Suspects& suspects);
Html fabricSection(const Report& report, const Suspects& suspects);
Html bandwidthSection(const Report& report);
Html progressSection(const Report& report);
Html trialsSection(const Report& report, const Suspects& suspects);
Html stacksSection(const Report& report);
Html logsSection(const Report& report);
Html systemSection(const Report& report);

}  // namespace ncclprobe::report
