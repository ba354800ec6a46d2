#pragma once

#include "knowledge/instruction.hpp"

// The commands that several causes share for a host's GPUs, its driver and its PCI bus.
namespace ncclprobe::knowledge {

// Checks
inline constexpr Instruction kGpusOnBus{
    "List the NVIDIA devices on the PCI bus. A GPU that is missing here, or shows 'rev ff', has fallen off the bus.",
    "lspci -d 10de:"};
inline constexpr Instruction kVisibleGpus{
    "Show which GPUs the job may use. Run this where a rank runs, inside its container or its Slurm step.",
    "printenv CUDA_VISIBLE_DEVICES; nvidia-smi -L"};
inline constexpr Instruction kXidsInDmesg{
    "Look for the driver's errors. Xids 48, 64, 74, 79 and 95 point to hardware; 13, 31 and 43 mostly to the program.",
    "sudo dmesg -T | grep -i xid"};
inline constexpr Instruction kMemoryErrors{
    "Look for uncorrectable memory errors, and for a row remapping that is pending or has failed.",
    "nvidia-smi -q -d ECC,ROW_REMAPPER"};
inline constexpr Instruction kGpuUsers{
    "List the processes that hold GPU memory. Inside a container, other containers' processes may not show.",
    "nvidia-smi --query-compute-apps=pid,process_name,used_memory --format=csv"};
inline constexpr Instruction kDriverVersion{"Show the version of the kernel module that is loaded.",
                                            "cat /proc/driver/nvidia/version"};
inline constexpr Instruction kNvlinkState{
    "Show each GPU's NVLinks. Look for links that are inactive on one GPU and active on the others.",
    "nvidia-smi nvlink -s"};
inline constexpr Instruction kNvlinkErrors{
    "Read the NVLink error counters twice under load, and look for any that grow.", "nvidia-smi nvlink -e"};
inline constexpr Instruction kGpuPaths{
    "Show the path between every two GPUs and network cards. NV means NVLink; PIX and PXB stay below the CPU; PHB, "
    "NODE and SYS go through it.",
    "nvidia-smi topo -m"};
inline constexpr Instruction kPeerAccess{
    "Show between which GPUs the driver offers peer access over PCIe. 'OK' does not mean that it works.",
    "nvidia-smi topo -p2p p"};
inline constexpr Instruction kPcieLinks{
    "While the GPUs are busy, compare each PCIe link's generation and width with its maximum.",
    "nvidia-smi --query-gpu=index,pcie.link.gen.current,pcie.link.gen.max,pcie.link.width.current,pcie.link.width.max "
    "--format=csv"};
inline constexpr Instruction kSlowdowns{
    "While the GPUs are busy, look for a 'HW Slowdown' that is 'Active', and at the temperatures.",
    "nvidia-smi -q -d PERFORMANCE,TEMPERATURE"};
inline constexpr Instruction kAcsState{
    "List the PCI bridges at which ACS redirects peer traffic. No output means that none does.",
    "sudo lspci -vvv | grep -E '^[0-9a-f]|ACSCtl' | grep -B1 'ReqRedir+'"};
inline constexpr Instruction kIommuState{
    "Show whether the IOMMU translates the GPUs' addresses. 'DMA' or 'DMA-FQ' means that it does; 'identity', or no "
    "such file, that it does not.",
    "cat /sys/bus/pci/drivers/nvidia/*:*/iommu_group/type"};
inline constexpr Instruction kFabricManagerState{
    "On a host with NVSwitches, Fabric Manager must be 'active (running)'.", "systemctl status nvidia-fabricmanager"};
inline constexpr Instruction kFabricManagerLog{"Look for errors at the end of Fabric Manager's log.",
                                               "sudo tail -n 50 /var/log/fabricmanager.log"};
inline constexpr Instruction kProbePeerCopies{
    "Copy verified data between every two GPUs of this host, and measure the speed.", "ncclprobe --stages p2p"};

// Repairs
inline constexpr Instruction kResetGpu{"Reset the GPU. If the driver refuses, reboot the host.",
                                       "sudo nvidia-smi -r -i GPU_INDEX", "End every process that uses the GPU first."};
inline constexpr Instruction kReboot{"Reboot the host.", "sudo reboot", "This ends every job on the host."};
inline constexpr Instruction kBugReport{
    "If the fault comes back, collect the driver's logs for the vendor. This writes nvidia-bug-report.log.gz.",
    "sudo nvidia-bug-report.sh"};
inline constexpr Instruction kAcsOff{
    "If a bridge above the GPUs redirects, turn ACS off at it. This lasts until the next boot; the BIOS setting stays.",
    "sudo setpci -s BRIDGE_ADDRESS ECAP_ACS+0x6.w=0000",
    "Do this only on idle bare metal that runs no virtual machines, because ACS isolates their devices."};
inline constexpr Instruction kIommuPassthrough{
    "If the IOMMU translates, add iommu=pt to GRUB_CMDLINE_LINUX. This is the command for Debian and Ubuntu.",
    "sudoedit /etc/default/grub && sudo update-grub",
    "It takes effect after a reboot, and the IOMMU then no longer shields the host's memory from its devices."};
inline constexpr Instruction kP2pOff{
    "As a workaround, send NCCL's data through host memory. It is slower, and does not help the job's own peer copies.",
    "export NCCL_P2P_DISABLE=1"};
inline constexpr Instruction kNvlsOff{"As a workaround, turn NVLS off. An allreduce may then be slower.",
                                      "export NCCL_NVLS_ENABLE=0"};
inline constexpr Instruction kDockerGpus{"In Docker, start the container with the GPUs and the driver's libraries.",
                                         "docker run --gpus all IMAGE"};

}  // namespace ncclprobe::knowledge
