// What a host says of itself: kernel lines, nvidia-smi, version banners and NCCL's topology file.
#include <algorithm>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/readers/reader.hpp"
#include "knowledge/xids.hpp"

namespace ncclprobe::evidence {
namespace {

void readXid(const Line& line, FactCollector& collector) {
  const int xid = numberAfter(after(line.text, "Xid"), "):").value_or(0);
  using knowledge::XidKind;
  const XidKind kind = knowledge::kindOfXid(numberAfter(line.text, "caused by previous Xid").value_or(xid));
  if (xid == 0) return;
  if (contains(line.text, "Nonfatal")) return collector.note("xid-nonfatal", line);
  if (kind == XidKind::Gpu) collector.note("xid-hardware", line);
  if (kind == XidKind::Nvlink) collector.note("xid-nvlink", line);
  if (kind == XidKind::Other) collector.note("xid-other", line);
}

/// A cgroup counts the processes that the OOM killer ended: "oom_kill 2" in memory.events, or "oom_kill=2".
void readOomCount(const Line& line, FactCollector& collector) {
  const std::string_view rest = after(line.text, "oom_kill");
  const size_t value = rest.find_first_not_of(" \t:=\"'");
  if (value == 0 || value == std::string_view::npos) return;
  if (numberAfter<uint64_t>(rest.substr(value), "").value_or(0) > 0) collector.note("crash", line);
}

void readVersions(const Line& line, FactCollector& collector) {
  const std::string_view text = line.text;
  collector.note(Trait::Driver, leadingVersion(after(after(text, "Driver Version"), ":")), line);
  collector.note(Trait::CudaOfDriver, leadingVersion(after(after(text, "CUDA Version"), ":")), line);
  collector.note(Trait::CudaToolkit, leadingVersion(after(text, "compilation tools, release")), line);
  for (const std::string& word : words(after(text, "NVRM version:"))) {
    if (leadingVersion(word) != word) continue;
    collector.note(Trait::Driver, word, line);
    break;
  }
  // Only NCCL's own banner counts, because PyTorch names the version that it was built with.
  const std::string_view banner = upTo(after(text, "NCCL version "));
  if (contains(banner, "+cuda")) collector.note(Trait::NcclVersion, leadingVersion(banner), line);
  collector.note(Trait::CudaToolkit, leadingVersion(after(banner, "+cuda")), line);
}

void readGpus(const Line& line, FactCollector& collector) {
  const std::string_view text = line.text;
  if (contains(text, "<gpu dev")) collector.note(Trait::GpuArch, upTo(after(text, " sm=\"")), line);
  if (contains(text, "<cpu ")) collector.note(Trait::CpuVendor, upTo(after(text, " vendor=\"")), line);
  if (contains(text, "(UUID: GPU-"))
    collector.note(Trait::GpuModel, trim(upTo(after(after(text, "GPU "), ":"), "(")), line);
}

class SystemReader : public Reader {
 public:
  [[nodiscard]] std::vector<std::string_view> phrases() const override {
    return {"NVRM: Xid",    "NVRM version", "Driver Version", "CUDA Version", "compilation tools",
            "NCCL version", "<gpu dev",     " numaid=",       "(UUID: GPU-",  "device_count()",
            "MIG Mode",     "Link Width",   "Uncorr. ECC",    "ECC Errors",   "oom_kill"};
  }

  bool read(const Line& line, FactCollector& collector) override {
    const std::string_view text = line.text;
    if (line.number <= lastLine_) readUnderHeading(line, collector);
    for (const auto& [heading, lines] : kHeadings) {
      if (!contains(text, heading)) continue;
      collector.recognise();
      heading_ = heading;
      lastLine_ = line.number + lines;
    }
    if (contains(text, "NVRM: Xid")) readXid(line, collector);
    readOomCount(line, collector);
    readVersions(line, collector);
    readGpus(line, collector);
    return line.number <= lastLine_;
  }

  void endText(FactCollector& /*collector*/) override { lastLine_ = 0; }

 private:
  /// Each heading comes with the number of lines that belong to it.
  static constexpr std::array<std::pair<std::string_view, int>, 5> kHeadings{
      {{"device_count()", 1}, {"MIG Mode", 1}, {"Link Width", 2}, {"ECC Errors", 6}, {"Uncorr. ECC", 70}}};

  void readUnderHeading(const Line& line, FactCollector& collector) {
    const std::string_view text = trim(line.text);
    const std::string_view value = trim(text.substr(text.rfind(':') + 1));
    const int number = numberAfter(value, "").value_or(0);
    if (heading_ == "device_count()" && (value == "1" || value.ends_with(" 1"))) collector.note("one-device", line);
    if (heading_ == "MIG Mode" && value == "Enabled") collector.note("mig-on", line);
    if (heading_ == "ECC Errors" && contains(text, "Uncorrectable") && number > 0) collector.note("ecc", line);
    if (heading_ == "Link Width" && contains(text, "Max")) {
      widest_ = number;
      collector.recognise();
    }
    if (heading_ == "Link Width" && contains(text, "Current") && number > 0 && number < widest_)
      collector.note("narrow-pcie", line);
    if (heading_ == "Uncorr. ECC") readTableRow(line, collector);
  }

  /// "| 0  NVIDIA H200   On | 00000000:00:06.0 Off |   0 |"
  static void readTableRow(const Line& line, FactCollector& collector) {
    const std::vector<std::string> cells = split(after(line.text, "|"), '|');
    if (cells.size() < 3 || !trim(cells[1]).starts_with("0000")) return;
    if (numberAfter(cells[2], "").value_or(0) > 0) collector.note("ecc", line);
    if (contains(cells[2], "ERR!")) collector.note("gpu-lost", line);
    const std::vector<std::string> name = words(cells[0]);
    if (name.size() > 2) collector.note(Trait::GpuModel, join({name.begin() + 1, name.end() - 1}, " "), line);
  }

  std::string_view heading_;
  uint64_t lastLine_ = 0;  ///< The last line that belongs to the heading.
  int widest_ = 0;
};

}  // namespace

std::unique_ptr<Reader> systemReader() { return std::make_unique<SystemReader>(); }

}  // namespace ncclprobe::evidence
