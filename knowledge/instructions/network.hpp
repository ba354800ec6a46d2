#pragma once

#include "knowledge/instruction.hpp"

// The commands that several causes share for network cards and the paths between hosts.
namespace ncclprobe::knowledge {

// Checks
inline constexpr Instruction kPortState{
    "Show the RDMA ports. Each one in use should be 'Active' and 'LinkUp', at the same rate as on the other hosts.",
    "ibstat"};
inline constexpr Instruction kVerbsDevices{
    "List the RDMA cards that libibverbs can open. Run this inside the job's container, and look for PORT_ACTIVE.",
    "ibv_devinfo"};
inline constexpr Instruction kPortErrors{
    "Read a card's error counters twice under load. Look for a link_downed or symbol_error that grows. CARD is a name "
    "such as mlx5_0.",
    "grep . /sys/class/infiniband/CARD/ports/1/counters/{link_downed,symbol_error,port_rcv_errors}"};
inline constexpr Instruction kCableState{
    "On an NVIDIA card, show the cable's state and its bit error rate. mlxlink comes with NVIDIA's firmware tools.",
    "sudo mlxlink -d CARD -m -c"};
inline constexpr Instruction kCardMessages{"Look for errors of the card's driver, and for links that went down.",
                                           "sudo dmesg -T | grep -iE 'mlx5|infiniband|link down'"};
inline constexpr Instruction kGidTable{
    "List the GIDs, and find the index of a 'v2' row with the card's IP address. show_gids comes with NVIDIA's network "
    "drivers.",
    "show_gids"};
inline constexpr Instruction kRdmaMtu{"Compare active_mtu on all hosts.", "ibv_devinfo | grep -E 'hca_id|active_mtu'"};
inline constexpr Instruction kInterfaces{
    "List the interfaces on each host, and find one that is UP in a network that all hosts share.",
    "ip -brief address"};
inline constexpr Instruction kPeerMemory{
    "See whether nvidia-peermem is loaded. With the open kernel modules, NCCL can use DMA-BUF instead.",
    "lsmod | grep nvidia_peermem"};
inline constexpr Instruction kNetworkInLog{
    "See which network each rank chose. LOG is the job's output with NCCL_DEBUG=INFO.", "grep 'Using network' LOG"};
inline constexpr Instruction kProbeFabric{
    "Test RDMA between the hosts' cards, without NCCL. With three hosts or more, it can tell which end fails.",
    "mpirun -np 3 -H HOST1,HOST2,HOST3 ncclprobe --stages fabric"};
inline constexpr Instruction kProbeGpuDirect{
    "Test the cards with GPU memory as well as with host memory, without NCCL.",
    "mpirun -np RANKS -H HOST1:GPUS,HOST2:GPUS ncclprobe --stages p2p,fabric"};

// Repairs
inline constexpr Instruction kLeaveCardOut{
    "As a workaround, leave the card out on its host. If NCCL_IB_HCA already lists cards, take it off that list "
    "instead.",
    "export NCCL_IB_HCA='^=CARD'"};
inline constexpr Instruction kGdrOff{"As a workaround, send network traffic through host memory, which is slower.",
                                     "export NCCL_NET_GDR_LEVEL=LOC"};
inline constexpr Instruction kLoadPeerMemory{"If nvidia-peermem is missing, load it. This lasts until the next boot.",
                                             "sudo modprobe nvidia-peermem"};
inline constexpr Instruction kSameRail{
    "As a workaround, keep each of NCCL's rings and trees on one rail. An alltoall, a send or a receive may still "
    "cross rails.",
    "export NCCL_CROSS_NIC=0"};
inline constexpr Instruction kDockerRdma{"In Docker, give the container the RDMA devices and let it lock memory.",
                                         "docker run --gpus all --device /dev/infiniband --ulimit memlock=-1 IMAGE"};
inline constexpr Instruction kSocketsOnly{"As a workaround, use TCP on all hosts, which is much slower.",
                                          "export NCCL_NET=Socket NCCL_NET_PLUGIN=none"};
inline constexpr Instruction kSetMtu{
    "On Ethernet and RoCE, give the interface the MTU of the other hosts and the switches. This lasts until the next "
    "boot.",
    "sudo ip link set dev INTERFACE mtu BYTES", "This can break the connections of running jobs."};

}  // namespace ncclprobe::knowledge
