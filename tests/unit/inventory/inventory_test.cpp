#include "inventory/inventory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"
#include "inventory/libraries.hpp"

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

  /// `gpus` is in the stand-in NVML's form.
  [[nodiscard]] std::string installNvml(const fs::path& library, const std::string& gpus) const {
    const fs::path folder = fs::path(testing::UnitTest::GetInstance()->current_test_info()->name()) / library.stem();
    write(folder / "nvml", gpus);
    fs::copy_file(library, root_ / folder / library.filename());
    return root_ / folder / library.filename();
  }

  [[nodiscard]] Machine machine(const Environment& environment = {}) const {
    return {.files = SystemFiles(root_), .environment = environment, .nvml = "/no/such/nvml.so"};
  }

  [[nodiscard]] HostFacts inspect(const std::string& nvml = "/no/such/nvml.so") const {
    Machine withNvml = machine();
    withNvml.nvml = nvml;
    return inspectHost(withNvml);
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
    const HostFacts host = inspect(installNvml(library, "NVIDIA A100;bus=0x3b;processes=40\n;lost=1"));
    ASSERT_EQ(host.gpus.size(), 2U);
    EXPECT_EQ(host.gpus[1].lost, "nvmlDeviceGetHandleByIndex_v2: GPU is lost");
    const GpuFacts& gpu = host.gpus[0];
    EXPECT_EQ(join({gpu.name, gpu.uuid, gpu.pci}, "|"), "NVIDIA A100|GPU-0|0000:3b:00.0");
    EXPECT_EQ(join({gpu.serial, gpu.vbios, gpu.part_number}, "|"), "1653922010059|96.10.74.11.21|");
    ASSERT_EQ(gpu.processes.size(), 40U);
    EXPECT_EQ(gpu.processes[0].name, "python3");
    EXPECT_EQ(gpu.processes[0].memory_bytes, 4096U);
    EXPECT_EQ(gpu.processes[1].name, "");
    EXPECT_EQ(gpu.processes[1].memory_bytes, 0U);
    EXPECT_EQ(gpu.processes[39].pid, 139);
  }
}

TEST_F(Inventory, KeepsTheOtherFactsWhenNvmlHangs) {
  write("sys/module/nvidia/version", "570.1.2");
  Machine stuck = machine();
  stuck.nvml = installNvml(TEST_NVML_V3, "hang");
  stuck.nvml_cap = Seconds(0.1);
  const HostFacts host = inspectHost(stuck);
  EXPECT_TRUE(host.nvml_hung);
  EXPECT_EQ(host.kernel_module, "570.1.2");
}

TEST_F(Inventory, KeepsTheLatestXidOfEachKindWithHardwareFirst) {
  write("proc/uptime", "1000.00 4000.00");
  write("dev/kmsg",
        "4,1,100000000,-;NVRM: Xid (PCI:0000:3B:00): 79, pid=1, GPU has fallen off the bus.\n"
        "4,2,400000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.\n"
        "4,5,950000000,-;NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 03\n"
        "4,7,200000000,-;NVRM: Xid (PCI:0000:3b:00): 145, RLW_RXPIPE Fatal XC0 i0 Link 03\n"
        "4,6,300000000,-;NVRM: Xid (PCI:0000:3b:00): 146, TLW_RX Fatal XC0 i0 Link 03\n"
        "4,3,900000000,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=3, MMU Fault\n6,4,900000001,-;eth0: up");
  const std::vector<Xid> xids = inspect().xids.value();
  ASSERT_EQ(xids.size(), 5U);
  EXPECT_EQ(xids[1].code, 146);
  EXPECT_EQ(std::tuple(xids[2].code, xids[2].nonfatal, xids[3].code, xids[3].nonfatal),
            std::tuple(145, false, 145, true));
  EXPECT_EQ(std::tuple(xids[0].code, xids[0].pci, xids[0].age_seconds), std::tuple(79, "0000:3b:00.0", 600));
}

TEST_F(Inventory, ReadsWhatTheHardwareIsRatedFor) {
  write("proc/uptime", "20.50 80.00");
  addDevice("0000:3b:00.0", "0x10de", "0x030200");
  write("sys/bus/pci/devices/0000:3b:00.0/current_link_speed", "Unknown");
  write("sys/bus/pci/devices/0000:3b:00.0/max_link_speed", "32.0 GT/s PCIe");
  for (const char* library : {TEST_NVML_V1, TEST_NVML_V3}) {
    const HostFacts host = inspect(installNvml(library, "B200;switched=1;links=18;links-down=2;link-mbps=50000\nA100"));
    EXPECT_EQ(host.uptime_seconds, 20.5);
    EXPECT_EQ(std::tuple(host.pci.at(0).speed, host.pci.at(0).max_speed), std::tuple(0, 32));
    const NvLinks& links = host.gpus.at(0).nvlinks;
    EXPECT_EQ(std::tuple(links.to_switches, links.inactive, links.gbps), std::tuple(16, 2, 800));
    EXPECT_EQ(host.gpus.at(1).nvlinks.gbps, 0);
  }
}

TEST_F(Inventory, ReadsTheNvLinkDomainOnlyWhereItSpansHosts) {
  const HostFacts host = inspect(installNvml(TEST_NVML_V3, "GB200;fabric=3;cluster=0xa1;clique=7\nH100;fabric=3"));
  EXPECT_EQ(host.gpus.at(0).nvlink_domain, "000000000000000000000000000000a1.7");
  EXPECT_EQ(host.gpus.at(1).nvlink_domain, "");
}

TEST_F(Inventory, CountsMpsClientsIfTheDriverCan) {
  EXPECT_EQ(inspect(installNvml(TEST_NVML_V3, "A100;mps-clients=2")).gpus.at(0).mps_clients, 2);
  EXPECT_EQ(inspect(installNvml(TEST_NVML_V1, "A100;mps-clients=2")).gpus.at(0).mps_clients, std::nullopt);
}

TEST(Loader, FindsTheCLibraryInThisHostsCache) {
  const SystemFiles files;
  if (!files.exists("/etc/ld.so.cache")) GTEST_SKIP() << "this host has no loader cache";
  const std::vector<std::string> paths = cachedLibraries(files, "libc.so.6");
  ASSERT_FALSE(paths.empty());
  EXPECT_TRUE(paths.front().ends_with("/libc.so.6") && files.exists(paths.front())) << paths.front();
}

TEST_F(Inventory, ReadsRocePortsAndTheirUsedGids) {
  const std::string port = "sys/class/infiniband/mlx5_0/ports/1/";
  write(port + "state", "4: ACTIVE");
  write(port + "link_layer", "Ethernet");
  write(port + "rate", "200 Gb/sec (4X HDR)");
  write(port + "gids/0", "fe80:0000:0000:0000:0000:0000:0000:0000");
  write(port + "gids/1", "0000:0000:0000:0000:0000:ffff:0a00:0107");
  write(port + "gid_attrs/types/1", "RoCE v2");
  write(port + "gid_attrs/ndevs/1", "eth2");
  write("sys/class/net/eth2/mtu", "9000");
  const IbPort found = inspect().rdma.ports.at(0);
  EXPECT_EQ(std::tuple(found.active(), found.gbits, found.mtu, found.gids.size()), std::tuple(true, 200, 9000, 1U));
  EXPECT_EQ(std::tuple(found.gids.at(0).address, found.gids.at(0).routable()), std::tuple("10.0.1.7", true));
}

TEST_F(Inventory, ReadsConfigurationFilesWithNcclsPrecedence) {
  write("etc/nccl.conf", "NCCL_ALGO=Tree\nNCCL_PROTO=LL\n#NCCL_NET=IB\nNCCL_AUTH_TOKEN=hush");
  write("home/.nccl.conf", "NCCL_ALGO=Ring");
  write("other.conf", "NCCL_PROTO=Simple");
  EXPECT_EQ(inspectProcess(machine({{"HOME", "/home"}})).file_settings,
            (Environment{{"NCCL_ALGO", "Ring"}, {"NCCL_PROTO", "LL"}, {"NCCL_AUTH_TOKEN", "(removed)"}}));
  const auto replaced = inspectProcess(machine({{"HOME", "/home"}, {"NCCL_CONF_FILE", "/other.conf"}})).file_settings;
  EXPECT_EQ(replaced.at("NCCL_ALGO") + replaced.at("NCCL_PROTO"), "TreeSimple");
}

TEST_F(Inventory, ChoosesTheNcclThatTheJobWouldLoad) {
  const std::string pip = "/venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2";
  for (const std::string& file :
       {pip, std::string("/own/libnccl.so.2"), std::string("/venv/bin/python3"), std::string("/venv/pyvenv.cfg")}) {
    write(file.substr(1), "");
  }
  EXPECT_EQ(chooseNccl(machine(), "").library, "libnccl.so.2");
  Machine job = machine({{"LD_LIBRARY_PATH", "/own"}});
  EXPECT_EQ(chooseNccl(job, "").library, "/own/libnccl.so.2");
  job.python = "/venv";
  EXPECT_EQ(chooseNccl(job, "").library, pip);
  job.environment["LD_PRELOAD"] = "/gone.so:/own/libnccl.so.2";
  EXPECT_EQ(chooseNccl(job, "").reason, "from LD_PRELOAD");
  EXPECT_EQ(chooseNccl(job, "/named.so").library, "/named.so");
  job.python = "/no/python";
  EXPECT_THROW(chooseNccl(job, ""), Error);
}

TEST_F(Inventory, FollowsThePathFilesOfAPythonEnvironment) {
  const std::string site = "/venv/lib/python3.12/site-packages";
  const std::string nccl = "/nvidia/nccl/lib/libnccl.so.2";
  for (const char* file : {"venv/bin/python3", "venv/pyvenv.cfg"}) write(file, "");
  for (const std::string& folder : {std::string("/shared"), site + "/near"}) write(folder.substr(1) + nccl, "");
  Machine job = machine();
  job.python = "/venv";
  write(site.substr(1) + "/more.pth", "# /shared\nimport sys\n/gone\n");
  EXPECT_EQ(chooseNccl(job, "").library, "libnccl.so.2");
  write(site.substr(1) + "/more.pth", "import sys\n\n/shared\n");
  EXPECT_EQ(chooseNccl(job, "").library, "/shared" + nccl);
  write(site.substr(1) + "/more.pth", "near\n/shared");
  EXPECT_EQ(chooseNccl(job, "").library, site + "/near" + nccl);
}

}  // namespace
}  // namespace ncclprobe::inventory
