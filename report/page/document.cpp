#include "report/page/document.hpp"

namespace ncclprobe::report {
namespace {

// Whatever is bad also has a sign, a word or a dashed line, so the page reads the same in grey.
constexpr Html::Literal kStyle{R"css(
:root { --ink: #1b2330; --soft: #566070; --rule: #d3d8e0; --wash: #f4f6f9; --bad: #b3261e; --badwash: #fdecea;
        --line: #23599c; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 14px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; color: var(--ink); background: #fff;
       max-width: 980px; margin: 24px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 22px; line-height: 1.3; margin: 0 0 6px }
h2 { font-size: 18px; margin: 30px 0 8px; padding-bottom: 4px; border-bottom: 2px solid var(--ink) }
h3 { font-size: 14px; margin: 16px 0 4px }
h2, h3, summary { break-after: avoid }
h2 small { float: right; font-size: 11px; margin-top: 7px; letter-spacing: .08em; color: var(--soft) }
p { margin: 6px 0 } ul { margin: 0; padding-left: 18px }
nav { margin: 12px 0 } nav a { color: var(--line); margin-right: 16px; white-space: nowrap; display: inline-block }
.note, figcaption { color: var(--soft); font-size: 12.5px }
.banner { border: 2px dashed var(--ink); background: #fff6d6; padding: 7px 12px; font-weight: 600 }
.verdict { border-left: 8px solid var(--soft); background: var(--wash); padding: 14px 18px; margin: 10px 0 }
.verdict.failed { border-color: var(--bad) } .verdict.degraded { border-color: #b87700 }
.verdict.healthy { border-color: #24733f }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 4px 10px 4px 0; border-top: 1px solid var(--rule) }
thead th { border-top: 0; color: var(--soft); font-size: 12px; white-space: nowrap }
th[scope=row] { width: 170px } tr, figure { break-inside: avoid }
.tight { white-space: nowrap } .bad { color: var(--bad); font-weight: 600 } tr.cure { background: #e8f4ec }
code, pre { font: 12px/1.45 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre-wrap }
pre { background: var(--wash); padding: 8px 10px; margin: 4px 0 }
summary { cursor: pointer; padding: 3px 0 } figure { margin: 10px 0 }
.maps { display: flex; flex-wrap: wrap; gap: 0 24px }
.map { width: auto; font-size: 12px; font-variant-numeric: tabular-nums }
.map th, .map td { text-align: center; border: 2px solid #fff; padding: 5px 2px; min-width: 42px; white-space: nowrap }
.map.dense { font-size: 9px } .map.dense th, .map.dense td { min-width: 17px; padding: 2px 0; border-width: 1px }
.map td.bad { background: var(--bad); color: #fff } .map td.slow { outline: 2px dashed var(--bad); outline-offset: -3px }
.map td.none { background: var(--wash); color: var(--soft) }
svg { max-width: 100%; display: block } svg text { font-size: 12px; fill: var(--ink); text-anchor: middle }
svg .small { font-size: 10px; fill: var(--soft) } svg .start { text-anchor: start }
svg .end { text-anchor: end; paint-order: stroke; stroke: #fff; stroke-width: 4px }
svg text.bad { fill: var(--bad); paint-order: stroke; stroke: #fff; stroke-width: 3px } svg text.on, svg .small.on { fill: #fff }
.box { fill: var(--wash); stroke: #8993a3 } .gpu { fill: #e3edfa; stroke: var(--line) }
.culprit { fill: var(--badwash); stroke: var(--bad); stroke-width: 3 } .solid { fill: var(--bad) }
.done { fill: var(--line) } .todo { fill: #fff; stroke: #aab2bf } .waits { fill: #fff; stroke: var(--ink); stroke-width: 2 }
.wire { fill: none; stroke: #8993a3; stroke-width: 1.3 } .nvlink { fill: none; stroke: #24733f; stroke-width: 3 }
.broken { fill: none; stroke: var(--bad); stroke-width: 1.8; stroke-dasharray: 6 4 }
.grid { stroke: var(--rule) } .curve { fill: none; stroke: var(--line); stroke-width: 2 }
@page { margin: 14mm }
@media print { body { margin: 0; padding: 0; font-size: 12px } nav { display: none } code, pre { font-size: 10px }
               th[scope=row] { width: 135px } h1 { font-size: 18px } }
)css"};

}  // namespace

std::string document(std::string_view title, const Html& body, const PageExtras& extras) {
  const bool scripted = !extras.script.empty();
  return Html(
             "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
             "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'{}\">"
             "<meta name='viewport' content='width=device-width, initial-scale=1'>"
             "<title>{}</title><style>{}{}</style></head>\n<body>{}{}</body></html>\n",
             scripted ? Html("; script-src 'unsafe-inline'") : Html(), shortened(title, 200), Html(kStyle),
             extras.style, body, scripted ? Html("<script>{}</script>", extras.script) : Html())
      .markup();
}

}  // namespace ncclprobe::report
