// These sections describe the machines.
#include "report/hardware.hpp"
#include "report/page/sections.hpp"
#include "report/system_facts.hpp"

namespace ncclprobe::report {

Html partsSection(const Report& report) {
  Html parts;
  for (const Part& part : partsNamed(report)) {
    Html rows;
    for (const auto& [label, value] : part.details) rows += labelled(label, value);
    parts.add("<div><h3>{}</h3><table class='inner'>{}</table></div>", part.name, rows);
  }
  return parts.empty() ? parts : Html("<div class='parts'>{}</div>", parts);
}

Html systemSection(const Report& report) {
  Html rows;
  for (const Fact& fact : systemFacts(report.evidence)) rows += labelled(fact.label, summary(fact));
  return rows.empty() ? rows : Html("<table class='facts'>{}</table>", rows);
}

}  // namespace ncclprobe::report
