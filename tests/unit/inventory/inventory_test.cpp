#include "inventory/inventory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "inventory/system_files.hpp"
#include "model/text.hpp"

namespace ncclprobe::inventory {
namespace {

namespace fs = std::filesystem;

class Inventory : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& line) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << line << '\n';
  }

  void addDevice(const std::string& address, const std::string& vendor, const std::string& kind) const {
    write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    write("sys/bus/pci/devices/" + address + "/class", kind);
  }

  [[nodiscard]] HostFacts inspect(const std::string& nvml = "/no/such/nvml.so") const {
    return inspectHost(SystemFiles(root_), nvml);
  }

 private:
  fs::path root_ = fs::temp_directory_path() / ("ncclprobe-inventory-" + std::to_string(::getpid()));
};

TEST_F(Inventory, LeavesUnknownWhatItCannotRead) {
  const HostFacts host = inspect();
  EXPECT_TRUE(host.nvidia_pci.empty());
  EXPECT_TRUE(host.gpus.empty());
  EXPECT_EQ(host.kernel_module, "");
  EXPECT_FALSE(host.shm_bytes);
  EXPECT_TRUE(contains(host.nvml_error, "/no/such/nvml.so"));
}

TEST_F(Inventory, FindsGpusOnTheBusWithoutADriver) {
  addDevice("0000:af:00.0", "0x10de", "0x030200");
  addDevice("0000:3b:00.0", "0x10de", "0x030000");
  addDevice("0000:3b:00.1", "0x10de", "0x040300");  // Its audio function.
  addDevice("0000:c4:00.0", "0x10de", "0x068000");  // An NVSwitch.
  addDevice("0000:03:00.0", "0x1a03", "0x030000");  // The board's own VGA.
  EXPECT_EQ(inspect().nvidia_pci, (std::vector<std::string>{"0000:3b:00.0", "0000:af:00.0"}));
}

TEST_F(Inventory, ReadsTheModuleVersionWhereverItIs) {
  write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07  Fri May 31 2024");
  EXPECT_EQ(inspect().kernel_module, "550.90.07");
  write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65  Release Build");
  EXPECT_EQ(inspect().kernel_module, "580.65");
  write("sys/module/nvidia/version", "570.1.2");
  EXPECT_EQ(inspect().kernel_module, "570.1.2");
}

TEST_F(Inventory, ReadsHostNameAndSharedMemory) {
  write("proc/sys/kernel/hostname", "node1");
  write("dev/shm/file", "");
  const HostFacts host = inspect();
  EXPECT_EQ(host.name, "node1");
  EXPECT_LT(host.shm_free_bytes.value(), host.shm_bytes.value());
}

TEST_F(Inventory, ReadsGpusFromOldAndNewDriversDespiteALostOne) {
  write("proc/100/comm", "python3");
  write("proc/100/maps", "7f00-7f10 rw-s 00000000 00:05 12 /dev/nvidiactl");
  write("proc/101/comm", "bash");  // The same number in another PID namespace.
  write("proc/101/maps", "5500-5510 r-xp 00000000 08:01 34 /usr/bin/bash");
  for (const char* library : {TEST_NVML_V1, TEST_NVML_V3}) {
    const HostFacts host = inspect(library);
    EXPECT_EQ(host.nvml_error, "GPU 1: nvmlDeviceGetHandleByIndex_v2: GPU is lost");
    ASSERT_EQ(host.gpus.size(), 2U);
    const GpuFacts& gpu = host.gpus[0];
    EXPECT_EQ(join({gpu.name, gpu.uuid, gpu.pci}, "|"), "NVIDIA A100|GPU-0a1b|0000:3b:00.0");
    ASSERT_EQ(gpu.processes.size(), 40U);
    EXPECT_EQ(gpu.processes[0].name, "python3");
    EXPECT_EQ(gpu.processes[0].memory_bytes, 4096U);
    EXPECT_EQ(gpu.processes[1].name, "");
    EXPECT_EQ(gpu.processes[1].memory_bytes, 0U);
    EXPECT_EQ(gpu.processes[39].pid, 139);
  }
}

}  // namespace
}  // namespace ncclprobe::inventory
