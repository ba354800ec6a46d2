#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"

namespace ncclprobe::report {
namespace {

constexpr std::array kDashes{"none", "8 4", "2 3", "10 3 2 3", "4 4", "14 4", "1 6"};
constexpr double kLeft = 50;
constexpr double kRight = 600;
constexpr double kTop = 26;
constexpr double kBottom = 230;

double powerOf(uint64_t bytes) { return std::log2(static_cast<double>(std::max<uint64_t>(bytes, 1))); }

/// Plots rates, from 0, against sizes on a logarithmic axis.
class Chart {
 public:
  Chart(uint64_t leastBytes, uint64_t mostBytes, double mostRate)
      : least_(std::floor(powerOf(leastBytes))), most_(std::max(std::ceil(powerOf(mostBytes)), least_ + 1)) {
    const double decade = std::pow(10, std::floor(std::log10(std::clamp(mostRate, 1e-6, 1e9) / 4)));
    for (double factor : {10, 5, 2, 1}) {
      if (factor * decade * 5 >= mostRate * 1.05 || factor == 10) tick_ = factor * decade;
    }
  }

  [[nodiscard]] double x(uint64_t bytes) const {
    return kLeft + (powerOf(bytes) - least_) / (most_ - least_) * (kRight - kLeft);
  }
  [[nodiscard]] double y(double rate) const { return kBottom - rate / (5 * tick_) * (kBottom - kTop); }

  [[nodiscard]] Html axes() const {
    Html shapes("<text class='small start' x='4' y='12'>bus bandwidth, GB/s</text>");
    for (int line = 0; line <= 5; ++line) {
      shapes.add("<path class='grid' d='M{} {:.0f}H{}'/><text class='end' x='{}' y='{:.0f}'>{:.3g}</text>", kLeft,
                 y(line * tick_), kRight, kLeft - 8, y(line * tick_) + 4, line * tick_);
    }
    const int stride = 1 + static_cast<int>(most_ - least_) / 7;
    for (int power = std::min(static_cast<int>(most_), 63); power >= least_; power -= stride) {
      const uint64_t bytes = uint64_t{1} << power;
      shapes.add("<path class='wire' d='M{:.0f} {}v5'/><text x='{:.0f}' y='{}'>{}</text>", x(bytes), kBottom, x(bytes),
                 kBottom + 19, formatSize(bytes));
    }
    return shapes;
  }

  /// Draws a label on the side of the point that has more room.
  [[nodiscard]] Html label(uint64_t bytes, double height, std::string_view look, std::string_view text) const {
    const bool left = x(bytes) > (kLeft + kRight) / 2;
    return Html("<text class='{} {}' x='{:.0f}' y='{:.0f}'>{}</text>", look, left ? "end" : "start",
                x(bytes) + (left ? -12 : 12), height, text);
  }

 private:
  double least_;
  double most_;
  double tick_ = 1;
};

/// Draws one curve for each collective's first type and operator, with a legend below the chart.
Html curves(const Chart& chart, const std::vector<Measurement>& rows) {
  std::map<Collective, std::vector<Measurement>> series;
  for (const Measurement& row : rows) {
    std::vector<Measurement>& points = series[row.collective];
    if (points.empty() || (points[0].type == row.type && points[0].op == row.op)) points.push_back(row);
  }
  Html shapes;
  size_t index = 0;
  for (const auto& [collective, points] : series) {
    const char* dashes = kDashes.at(index % kDashes.size());
    Html path;
    for (const Measurement& point : points) {
      path.add("{:.1f},{:.1f} ", chart.x(point.bytes), chart.y(point.busbw));
      if (points.size() <= 64)
        shapes.add("<circle class='done' cx='{:.1f}' cy='{:.1f}' r='2.5'/>", chart.x(point.bytes),
                   chart.y(point.busbw));
    }
    shapes.add("<polyline class='curve' stroke-dasharray='{}' points='{}'/>", dashes, path);
    const size_t x = 50 + index % 2 * 290;
    const size_t y = 272 + index++ / 2 * 18;
    shapes.add(
        "<path class='curve' stroke-dasharray='{}' d='M{} {}h36'/><text class='start' x='{}' y='{}'>{}, {}</text>",
        dashes, x, y, x + 42, y + 4, name(collective), name(points[0].type));
  }
  return shapes;
}

/// One point makes no curve.
Html ratesOfOneSize(const std::vector<Measurement>& rows) {
  const auto rates = describeEach(rows, [](const Measurement& row) {
    return fmt::format("{} of {}, {}", name(row.collective), name(row.type), formatRate(row.busbw));
  });
  return Html("<p>Bus bandwidth at {}: {}.</p>", formatSize(rows.front().bytes), describeList(rates, 8));
}

/// Gives what groups reach without a part that was found slow, or 0.
double rateOfPeers(const Evidence& evidence) {
  double rate = 0;
  if (!evidence.search) return rate;
  for (const Culprit& culprit : evidence.search->culprits) rate = std::max(rate, culprit.usual_busbw);
  return rate;
}

}  // namespace

Html bandwidthSection(const Report& report) {
  const Evidence& evidence = report.evidence;
  const std::vector<Measurement>& rows = evidence.measurements;
  const double workaroundRate = report.verdict.workaround ? report.verdict.workaround->busbw.value_or(0) : 0;
  if (!evidence.plan || rows.empty()) return {};
  if (std::ranges::count(rows, rows.front().bytes, &Measurement::bytes) == std::ssize(rows))
    return evidence.firstFailure() != nullptr ? Html() : ratesOfOneSize(rows);
  const double peersRate = rateOfPeers(evidence);
  const Workload& workload = evidence.plan->workload;
  double fastest = std::max(workaroundRate, peersRate);
  uint64_t least = workload.min_bytes;
  for (const Measurement& row : rows) {
    fastest = std::max(fastest, row.busbw);
    least = std::min(least, row.bytes);
  }
  const Chart chart(least, workload.max_bytes, fastest);
  Html shapes("{}{}", chart.axes(), curves(chart, rows));
  if (const Trial* failure = evidence.firstFailure();
      failure && failure->incident->at.activity == Activity::Collective) {
    const uint64_t bytes = failure->incident->at.bytes;
    shapes.add("<path class='broken' d='M{:.0f} {}V{}'/>{}", chart.x(bytes), kTop, kBottom,
               chart.label(bytes, kTop + 14, "bad", "✕ " + describeSymptom(*failure->incident)));
  }
  if (workaroundRate > 0) {
    shapes.add("<path class='waits' d='M{:.0f} {:.0f}l6 6l-6 6l-6-6z'/>{}", chart.x(workload.max_bytes),
               chart.y(workaroundRate) - 6,
               chart.label(workload.max_bytes, chart.y(workaroundRate) - 4, "",
                           "with the workaround: " + formatRate(workaroundRate)));
  }
  if (peersRate > 0) {
    shapes.add(
        "<path class='peers' d='M{} {:.0f}H{}'/>{}", kLeft, chart.y(peersRate), kRight,
        chart.label(least, chart.y(peersRate) - 6, "",
                    fmt::format("groups without the slow part, at the largest size: {}", formatRate(peersRate))));
  }
  std::string caption =
      fmt::format("Each point is verified, and timed over {}.", counted(workload.iterations, "operation"));
  if (workload.iterations == 1) caption += " Such times are noisy; -n 20 steadies them.";
  const size_t legendRows = (std::min(workload.collectives.size(), kDashes.size()) + 1) / 2;
  return Html("<figure class='chart'>{}<figcaption>{}</figcaption></figure>",
              drawing(640, 266 + 18 * static_cast<double>(legendRows), "Bus bandwidth against message size", shapes),
              caption);
}

}  // namespace ncclprobe::report
