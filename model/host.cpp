#include "model/host.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ncclprobe {

const PciDevice* HostFacts::findPci(std::string_view address) const {
  const auto found = std::ranges::find(pci, address, &PciDevice::address);
  return found == pci.end() ? nullptr : &*found;
}

std::vector<const PciDevice*> HostFacts::bridgesAbove(std::string_view address) const {
  std::vector<const PciDevice*> bridges;
  const PciDevice* device = findPci(address);
  // The size bounds the walk: a saved report may have been edited into a cycle.
  while (device != nullptr && bridges.size() < pci.size()) {
    device = findPci(device->parent);
    if (device != nullptr) bridges.push_back(device);
  }
  return bridges;
}

const GpuFacts* HostFacts::findGpu(std::string_view address) const {
  const auto found = std::ranges::find(gpus, address, &GpuFacts::pci);
  return found == gpus.end() || address.empty() ? nullptr : &*found;
}

double HostFacts::ratedPcieGbps(std::string_view address) const {
  const PciDevice* device = findPci(address);
  if (device == nullptr) return 0;
  double speed = device->max_speed;
  int width = device->max_width;
  for (const PciDevice* bridge : bridgesAbove(address)) {
    if (bridge->max_speed > 0) speed = std::min(speed, bridge->max_speed);
    if (bridge->max_width > 0) width = std::min(width, bridge->max_width);
  }
  const double bitsPerByte = speed < 8 ? 10 : 8;  // The first two generations send ten bits for a byte.
  return speed * width / bitsPerByte;
}

std::vector<int> versionNumbers(std::string_view version) {
  std::vector<int> numbers;
  for (const std::string& part : split(version, '.')) {
    const auto number = parseNumber<int>(part);
    if (!number) break;
    numbers.push_back(*number);
  }
  return numbers;
}

int ncclVersionCode(std::string_view version) {
  std::vector<int> numbers = versionNumbers(version);
  numbers.resize(3);
  const auto part = [&](size_t index) { return std::clamp(numbers[index], 0, 99); };
  return part(0) * 10000 + part(1) * 100 + part(2);
}

int cudaMajorOfDriver(std::string_view driver) {
  const std::vector<int> numbers = versionNumbers(driver);
  if (numbers.empty()) return 0;
  return numbers[0] >= 580 ? 13 : numbers[0] >= 525 ? 12 : numbers[0] >= 450 ? 11 : 10;
}

}  // namespace ncclprobe
