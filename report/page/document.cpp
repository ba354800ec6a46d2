#include "report/page/document.hpp"

namespace ncclprobe::report {
namespace {

// Whatever is bad also has a sign, a word or a dashed line, so the page reads the same in grey.
constexpr Html::Literal kStyle{R"css(
:root { --ink: #1b2330; --soft: #566070; --rule: #d3d8e0; --wash: #f4f6f9; --bad: #b3261e; --badwash: #fdecea;
        --good: #1d6b38; --goodwash: #e3f2e8; --line: #23599c;
        print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 14px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; color: var(--ink); background: #fff;
       max-width: 980px; margin: 24px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 23px; line-height: 1.3; margin: 0 0 12px }
h2 { font-size: 16px; margin: 30px 0 8px; padding-bottom: 4px; border-bottom: 2px solid var(--ink) }
h3 { font-size: 14px; margin: 16px 0 4px }
h2, h3, summary { break-after: avoid }
h2 small { float: right; font-size: 11px; margin-top: 4px; letter-spacing: .08em; color: var(--soft) }
p { margin: 6px 0 } ul { margin: 0; padding-left: 18px }
nav { margin: 12px 0 } nav a { color: var(--line); margin-right: 16px; white-space: nowrap; display: inline-block }
.note, figcaption { color: var(--soft); font-size: 12.5px }
.banner { border: 2px dashed var(--ink); background: #fff6d6; padding: 7px 12px; font-weight: 600 }
.verdict { border-left: 8px solid var(--soft); background: var(--wash); padding: 14px 18px; margin: 10px 0 }
.verdict.failed { border-color: var(--bad) } .verdict.degraded { border-color: #b87700 }
.verdict.healthy { border-color: var(--good) }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 4px 10px 4px 0; border-top: 1px solid var(--rule) }
thead th { border-top: 0; color: var(--soft); font-size: 12px; white-space: nowrap }
th[scope=row] { width: 170px } tr, figure { break-inside: avoid }
.tight { white-space: nowrap } .bad { color: var(--bad); font-weight: 600 } .good { color: var(--good) }
.scroll { overflow-x: auto } .wide { min-width: 720px; overflow-wrap: normal }
tr.cure { background: var(--goodwash) }
code, pre { font: 12px/1.45 ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre-wrap }
pre { background: var(--wash); padding: 8px 10px; margin: 4px 0 }
summary { cursor: pointer; padding: 3px 0 } figure { margin: 10px 0 } figcaption { margin-top: 6px }
.verdict > table > * > tr > * { padding-top: 7px; padding-bottom: 7px } .verdict th[scope=row] { width: 90px }
.verdict th { white-space: nowrap } section > table > * > tr:first-child > * { border-top: 0 }
.verdict td p { margin: 0 0 3px } .verdict footer { border-top: 1px solid var(--rule); padding-top: 8px }
.verdict summary { padding: 0 0 3px }
.command { background: #fff; border: 1px solid var(--rule); border-radius: 4px; margin: 0 0 4px; user-select: all }
.lead > th { padding-top: 13px !important } .lead > td { font-size: 19px; font-weight: 600; line-height: 1.35 }
.lead .command { font-size: 18px; font-weight: 600; background: var(--ink); color: #fff; border: 0; margin: 4px 0 }
.command span { font-size: 12px; font-weight: 400; opacity: .8 }
.lead .note { font-weight: 400; font-size: 14px }
.inner th[scope=row] { width: 104px; color: var(--soft); font-weight: 400 } .verdict .inner th { width: 36px }
.inner th, .inner td { border: 0; padding: 1px 8px 1px 0 }
.parts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 0 24px }
.parts h3 { margin-top: 6px }
.chips { display: flex; flex-wrap: wrap; gap: 6px; margin: 4px 0; font-size: 12.5px }
.chips span { border: 1px solid var(--rule); border-radius: 4px; padding: 1px 8px; background: #fff }
.chips .bad { border-color: var(--bad); background: var(--badwash) } .hosts span { padding: 5px 14px }
.squares { display: flex; flex-wrap: wrap; gap: 2px; margin: 4px 0; font-size: 10px; line-height: 13px;
           text-align: center }
.squares span { width: 13px; height: 13px; background: var(--rule) } .squares .bad { background: var(--bad); color: #fff }
.tally td:first-child { width: 42%; padding-left: 6px } .tally th:first-child { padding-left: 6px } .tally p { margin: 0 }
.tally td:nth-child(2) { width: 140px }
.share { height: 4px; margin: 2px 14px 2px 0; background: #8cc7a1 }
.share i { display: block; height: 4px; background: var(--bad) }
.bars td { border: 0; padding: 2px 10px 2px 0; vertical-align: middle } .bars td:first-child { width: 36% }
.bars td:last-child:not([colspan]) { width: 84px; text-align: right; padding-right: 0 }
.bars i { display: block; height: 13px; min-width: 2px; background: #7fa6d6 } .bars .bad i { background: var(--bad) }
.progress td:nth-child(2) { width: 40% } .progress td:nth-child(3) { width: 36% }
.progress thead th { white-space: normal }
.maps figure { max-width: 100% }
.maps { display: flex; flex-wrap: wrap; gap: 0 24px }
.map { width: auto; font-size: 12px; font-variant-numeric: tabular-nums }
.map th, .map td { text-align: center; border: 2px solid #fff; padding: 5px 2px; min-width: 42px; white-space: nowrap }
.map.dense { font-size: 9px } .map.dense th, .map.dense td { min-width: 17px; padding: 2px 0; border-width: 1px }
.map td.bad { background: var(--bad); color: #fff } .map td.slow { outline: 2px dashed var(--bad); outline-offset: -3px }
.map td.none { background: var(--wash); color: var(--soft) }
.groups th, .groups td { min-width: 22px; padding: 2px 0 } .groups th { text-align: right; padding-right: 8px }
.groups td.good { background: #bfe2cb } .groups tfoot * { color: var(--soft); font-weight: 400; font-size: 11px }
.groups td.partly { background: #fff; outline: 1.5px solid; outline-offset: -3px }
.groups td.bad.partly { color: var(--bad) }
svg { max-width: 100%; display: block } svg text { font-size: 12px; fill: var(--ink); text-anchor: middle }
svg .small { font-size: 10px; fill: var(--soft) } svg .start { text-anchor: start }
svg .end { text-anchor: end; paint-order: stroke; stroke: #fff; stroke-width: 4px }
svg text.bad { fill: var(--bad); paint-order: stroke; stroke: #fff; stroke-width: 3px } svg text.on, svg .small.on { fill: #fff }
.box { fill: var(--wash); stroke: #8993a3 } .gpu { fill: #e3edfa; stroke: var(--line) }
.culprit { fill: var(--badwash); stroke: var(--bad); stroke-width: 3 } .solid { fill: var(--bad) }
.done { fill: var(--line) } .todo { fill: #fff; stroke: #aab2bf } .waits { fill: #fff; stroke: var(--ink); stroke-width: 2 }
.wire { fill: none; stroke: #8993a3; stroke-width: 1.3 } .nvlink { fill: none; stroke: #24733f; stroke-width: 3 }
.broken { fill: none; stroke: var(--bad); stroke-width: 1.8; stroke-dasharray: 6 4 }
.peers { stroke: var(--good); stroke-width: 2; stroke-dasharray: 3 4 }
.grid { stroke: var(--rule) } .curve { fill: none; stroke: var(--line); stroke-width: 2 }
@media screen and (max-width: 600px) {
  body { margin: 12px auto; padding: 0 12px } h1 { font-size: 20px } .verdict { padding: 12px; border-left-width: 5px }
  .facts > * > tr > *, .tally td, .progress td { display: block; width: auto !important }
  .facts > * > tr > th { padding: 6px 0 0 !important; font-size: 12px; color: var(--soft) }
  .facts > * > tr > td { border: 0; padding: 0 0 6px !important }
  .lead > td, .lead .command { font-size: 17px }
  .tally thead, .progress th:not(:nth-child(2)) { display: none }
  .tally td + td, .progress td + td { border: 0; padding-top: 0 } .tally td { padding-left: 6px }
  .bars tr { display: grid; grid-template-columns: 1fr 84px } .bars td:first-child { grid-column: 1 / 3; width: auto }
  .bars td { padding-bottom: 0 } .bars i { margin-top: 3px }
  .chart text { font-size: 17px } .chart .small { font-size: 15px }
}
@page { margin: 14mm }
@media print { body { margin: 0; padding: 0; font-size: 12px } nav { display: none } code, pre { font-size: 10px }
               th[scope=row] { width: 135px } h1 { font-size: 20px } }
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
