#include "base/text.hpp"
#include "base/utc.hpp"
#include "model/host_list.hpp"
#include "report/fleet/fleet_views.hpp"
#include "report/fleet/fleet_wording.hpp"
#include "report/fleet/host_table.hpp"
#include "report/page/document.hpp"

namespace ncclprobe::report {
namespace {

constexpr Html::Literal kFleetPageStyle{R"css(
body { max-width: 1240px }
.to-exclude { font-size: 17px; font-weight: 600; background: var(--ink); color: #fff; border-radius: 4px; user-select: all;
              max-height: 9em; overflow-y: auto }
.fleet > thead button { all: unset; cursor: pointer } .fleet > thead button:focus-visible { outline: 2px solid var(--line) }
.fleet > thead button::after { content: " ↕"; opacity: .45 }
.fleet [aria-sort] button { color: var(--ink) }
.fleet [aria-sort=ascending] button::after { content: " ▲"; opacity: 1 }
.fleet [aria-sort=descending] button::after { content: " ▼"; opacity: 1 }
.fleet > thead { position: sticky; top: 0; background: #fff } .fleet tr { scroll-margin-top: 90px }
#filter { font: inherit; padding: 4px 8px; width: 280px; max-width: 100%; box-sizing: border-box }
)css"};

// It moves rows by the numbers in data-key, and never makes markup. A first click puts the worst at the top.
constexpr Html::Literal kFleetPageScript{R"js(
const table = document.querySelector('.fleet');
const heads = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const filter = document.getElementById('filter');
heads.forEach((head, column) => head.querySelector('button')?.addEventListener('click', () => {
  const sign = head.getAttribute('aria-sort') === 'ascending' ? -1 : 1;
  heads.forEach(other => other.removeAttribute('aria-sort'));
  head.setAttribute('aria-sort', sign > 0 ? 'ascending' : 'descending');
  const keyed = rows.map(row => [parseFloat(row.cells[column].dataset.key), row]);
  keyed.sort(([a], [b]) => isNaN(a) - isNaN(b) || sign * (a - b) || 0);
  const body = document.createElement('tbody');
  table.tBodies[0].remove();
  keyed.forEach(([, row]) => body.append(row));
  table.append(body);
}));
function applyFilter() {
  const wanted = filter.value.toLowerCase();
  rows.forEach(row => row.hidden = !row.textContent.toLowerCase().includes(wanted));
}
filter.addEventListener('input', applyFilter);
document.querySelector('.heat').addEventListener('click', () => { filter.value = ''; applyFilter(); });
)js"};

Html listSection(std::string_view title, const std::vector<Html>& items) {
  constexpr size_t kMostOpen = 8;
  if (items.empty()) return {};
  Html first;
  Html rest;
  for (size_t i = 0; i < items.size(); ++i) (i < kMostOpen ? first : rest).add("<li>{}</li>", items[i]);
  Html html("<h2>{}</h2><ul>{}</ul>", title, first);
  if (!rest.empty())
    html.add("<details><summary>{} more</summary><ul>{}</ul></details>", items.size() - kMostOpen, rest);
  return html;
}

Html remarksSection(std::string_view title, const std::vector<SharedRemark>& remarks) {
  std::vector<Html> items;
  items.reserve(remarks.size());
  for (const SharedRemark& remark : remarks)
    items.push_back(Html("<b>{}</b>: {}", shortened(slurmHostList(remark.hosts), 200), remark.text));
  return listSection(title, items);
}

Html summaryCard(const Fleet& fleet) {
  Html html("<h1>{}</h1>", fleetHeadline(fleet));
  if (fleet.exclude.empty()) {
    html.add("<p>No host has been singled out, so there is none to exclude.</p>");
  } else {
    html.add("<p>Leave out the hosts at fault:</p><pre class='to-exclude'>--exclude={}</pre>", fleet.exclude);
  }
  if (const size_t stale = std::ranges::count(fleet.hosts, true, &HostRow::stale))
    html.add("<p>The result of {} is stale.</p>", counted(stale, "host"));
  if (!fleet.unread.empty())
    html.add("<p class='bad'>{} could not be used, so hosts may be missing.</p>", counted(fleet.unread.size(), "file"));
  return Html("<div class='verdict {}'>{}</div>", name(fleet.status), html);
}

}  // namespace

std::string fleetPage(const Fleet& fleet) {
  Html body("<main id='ncclprobe-fleet'><p class='note'>ncclprobe fleet, {} UTC</p>", describeUtc(fleet.created));
  if (fleet.simulated) body.add("<p class='banner'>{}, and nothing here describes real hardware.</p>", kSimulatedLabel);
  body += summaryCard(fleet);
  std::vector<Html> unread;
  unread.reserve(fleet.unread.size());
  for (const UnreadReport& report : fleet.unread)
    unread.push_back(Html("<code>{}</code>: {}", report.path, report.why));
  body.add(
      "<h2>Heat map</h2>{}{}{}{}<h2>Hosts</h2><input id='filter' type='search' aria-label='Filter' "
      "placeholder='Filter by host or any word'>{}</main>",
      heatMap(fleet), remarksSection("Unlike their peers", sharedOddities(fleet)),
      remarksSection("Changed", sharedChanges(fleet)), listSection("Not read", unread), hostTable(fleet, true));
  return document(fleetHeadline(fleet), body,
                  {Html("{}{}", hostTableStyle(), Html(kFleetPageStyle)), Html(kFleetPageScript)});
}

}  // namespace ncclprobe::report
