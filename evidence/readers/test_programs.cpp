// The output of nccl-tests, simpleP2P, p2pBandwidthLatencyTest and NCCL's own diagnostics.
#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/readers/reader.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr size_t kMostGpus = 32;

/// The last `count` words as numbers, or none. Counting from the end passes over any launcher's prefix.
std::vector<double> lastNumbers(std::string_view text, size_t count) {
  std::vector<double> numbers;
  while (numbers.size() < count) {
    text = trim(text);
    const size_t start = text.find_last_of(" \t") + 1;
    const auto number = text.substr(start) == "N/A" ? 0.0 : parseNumber<double>(text.substr(start));
    if (!number) return {};
    numbers.insert(numbers.begin(), *number);
    text = text.substr(0, start);
  }
  return numbers;
}

class NcclTestsReader : public Reader {
 public:
  [[nodiscard]] std::vector<std::string_view> phrases() const override {
    return {"out-of-place", " device  ", "# nThread "};
  }

  bool read(const Line& line, FactCollector& collector) override {
    const std::string_view text = line.text;
    if (contains(text, " Pid ") && contains(text, "Rank ")) {
      collector.noteHost(upTo(after(text, " on ")));
      collector.note(Trait::GpuModel, trim(upTo(after(after(text, " device "), "] "), "\"\\")), line);
      collector.noteRank(line, numberAfter(text, "Rank ").value_or(-1), 0);
    } else if (contains(text, "out-of-place")) {
      idle_ = 0;
      collector.facts().last_line = quote(line);
    } else if (contains(text, "Out of bounds")) {
      idle_ = kMostIdleLines;
    } else if (idle_ < kMostIdleLines) {
      idle_ = readRow(line, collector) ? 0 : idle_ + 1;
    }
    return idle_ < kMostIdleLines;
  }

  void endText(FactCollector& /*collector*/) override { idle_ = kMostIdleLines; }

 private:
  static constexpr int kMostIdleLines = 1000;

  /// A row ends in time, algbw, busbw and errors, twice. Old releases print the largest deviation for the errors.
  static bool readRow(const Line& line, FactCollector& collector) {
    constexpr double kRoundingLimit = 0.5;
    const std::vector<double> row = lastNumbers(line.text, 8);
    const auto reduces = [&](const char* type) { return contains(line.text, type); };
    if (row.empty() || std::ranges::none_of(std::array{"float", "half", "int", "double", "f8e"}, reduces)) return false;
    collector.note(row[3] > kRoundingLimit || row[7] > kRoundingLimit ? Sign("wrong-results") : Sign("test-row"), line);
    collector.facts().last_line = quote(line);
    return true;
  }

  int idle_ = kMostIdleLines;
};

class PeerTestReader : public Reader {
 public:
  [[nodiscard]] std::vector<std::string_view> phrases() const override {
    return {"Peer access from", "between GPU", "Verification error", "Test passed",
            "P2P=Disabled",     "P2P=Enabled", "NCCL DIAG",          ", pciBusID"};
  }

  bool read(const Line& line, FactCollector& collector) override {
    const std::string_view text = line.text;
    if (contains(text, "NCCL DIAG")) {
      readDiagnostic(line, collector);
    } else if (contains(text, "P2P=")) {
      // Each direct matrix is compared with the staged one before it, which has the same directions.
      matrix_ = !contains(text, "Bandwidth") ? Matrix::None
                : contains(text, "Disabled") ? Matrix::Staged
                                             : Matrix::Direct;
      if (matrix_ == Matrix::Staged) staged_.clear();
      columns_ = row_ = strayLines_ = 0;
      if (matrix_ != Matrix::None) collector.recognise();
    } else if (matrix_ != Matrix::None) {
      readMatrix(line, collector);
    } else {
      readSimpleP2p(line, collector);
    }
    return matrix_ != Matrix::None;
  }

  void endText(FactCollector& /*collector*/) override { *this = {}; }

 private:
  enum class Matrix { None, Staged, Direct };

  static void readDiagnostic(const Line& line, FactCollector& collector) {
    const std::string_view text = line.text;
    const auto source = numberAfter(text, "srcRank=");
    const auto target = numberAfter(text, "dstRank=");
    if (source && target && contains(text, "mismatch")) {
      collector.note("peer-data-wrong", line);
      collector.noteCopy({.link = {*source, *target}, .wrong = true, .between_ranks = true, .quote = quote(line)});
    } else if (contains(text, "p2p: only ")) {
      collector.note("peer-data-wrong", line);
    } else if (contains(text, "[OK]")) {
      if (!contains(text, "skipped")) collector.note("peer-test-passed", line);
    } else if (after(text, "NCCL DIAG ").starts_with('[')) {
      collector.note("diag-note", line);
    }
  }

  void readSimpleP2p(const Line& line, FactCollector& collector) {
    const std::string_view text = line.text;
    if (contains(text, "Peer access from")) {
      collector.note(Trait::GpuModel, trim(upTo(after(text, " from "), "(")), line);
    } else if (contains(text, ", pciBusID")) {
      collector.note(Trait::GpuModel, upTo(after(after(text, "Device: "), ","), ","), line);
    } else if (const auto first = numberAfter(text, "between GPU"), second = numberAfter(text, " and GPU");
               first && second) {
      pair_ = Link{*first, *second};
      collector.recognise();
    } else if (pair_ && contains(text, "Verification error @")) {
      collector.noteCopy({.link = *pair_, .wrong = true, .quote = quote(line)});
    } else if (pair_ && contains(text, "Test passed")) {
      collector.note("peer-test-passed", line);
    }
  }

  /// Other output may come between a matrix's rows.
  void readMatrix(const Line& line, FactCollector& collector) {
    constexpr size_t kMostStrayLines = 100;
    const std::vector<double> rates = lastNumbers(line.text, columns_);
    if (rates.empty()) {
      if (columns_ == 0) {
        columns_ = words(after(after(line.text, "D\\"), "D")).size();
        if (columns_ > 0) collector.recognise();
      }
      if (columns_ > kMostGpus || ++strayLines_ > kMostStrayLines) matrix_ = Matrix::None;
      return;
    }
    collector.recognise();
    if (matrix_ == Matrix::Staged) staged_.push_back(rates);
    if (matrix_ == Matrix::Direct && row_ < staged_.size() && staged_[row_].size() == rates.size()) {
      for (size_t column = 0; column < columns_; ++column) {
        // JSON has no "nan" or "inf", so a report with one would not open again.
        if (column == row_ || !std::isfinite(rates[column]) || !std::isfinite(staged_[row_][column])) continue;
        collector.noteCopy({.link = {static_cast<int>(row_), static_cast<int>(column)},
                            .direct_gbps = rates[column],
                            .staged_gbps = staged_[row_][column],
                            .quote = quote(line)});
      }
    }
    if (++row_ == columns_) matrix_ = Matrix::None;
  }

  std::optional<Link> pair_;
  Matrix matrix_ = Matrix::None;
  size_t columns_ = 0;
  size_t row_ = 0;
  size_t strayLines_ = 0;
  std::vector<std::vector<double>> staged_;
};

}  // namespace

std::unique_ptr<Reader> ncclTestsReader() { return std::make_unique<NcclTestsReader>(); }
std::unique_ptr<Reader> peerTestReader() { return std::make_unique<PeerTestReader>(); }

}  // namespace ncclprobe::evidence
