#pragma once

#include <string>
#include <vector>

#include "model/host.hpp"
#include "model/shared_library.hpp"

namespace ncclprobe::inventory {

inline constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

/// A session with the driver's management library. Any call may block when the driver is stuck.
class Nvml {
 public:
  /// Every method throws ErrorKind::Library, with NVML's own words where it has some.
  explicit Nvml(const std::string& library);
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  [[nodiscard]] int gpuCount() const;
  [[nodiscard]] std::string name(int index) const;
  [[nodiscard]] std::string uuid(int index) const;
  [[nodiscard]] std::string pciAddress(int index) const;
  /// Without their names.
  [[nodiscard]] std::vector<GpuProcess> computeProcesses(int index) const;

 private:
  template <typename... Arguments>
  void call(const char* function, Arguments... arguments) const;
  template <typename Record>
  [[nodiscard]] std::vector<GpuProcess> listProcesses(const char* function, int index) const;
  void check(int result, const char* function) const;
  [[nodiscard]] void* device(int index) const;
  [[nodiscard]] std::string text(const char* function, int index) const;

  SharedLibrary library_;
};

}  // namespace ncclprobe::inventory
