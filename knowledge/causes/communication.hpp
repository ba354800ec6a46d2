#pragma once

#include "knowledge/cause.hpp"

namespace ncclprobe::knowledge {

/// Causes in the paths between GPUs and between hosts.
inline constexpr auto kCommunicationCauses = std::to_array<Cause>({
    {"p2p-broken", Scope::Link, "Copies between GPUs are lost or wrong",
     "CUDA grants peer access, but a verified copy does not arrive. NCCL then connects without an error and spins in "
     "its first collective.",
     "on bare metal, boot with the IOMMU off or iommu=pt and turn ACS off in the BIOS; if it still fails, try another "
     "driver and send this report to the server vendor"},
    {"p2p-slow", Scope::Link, "Copies between GPUs are slow",
     "A direct copy, measured alone, reaches less than half the speed of one staged through host memory, a tenth of "
     "its rated speed, or far less than like links do. On a link that NCCL does not use, this is a note.",
     "update the BIOS and turn ACS off in it; until then, compare your job's speed with NCCL_P2P_DISABLE=1"},
    {"p2p-unavailable", Scope::Link, "Some GPU pairs were not tested directly",
     "Many machines have no peer access between some GPUs, and NCCL then goes through host memory. A pair whose GPUs "
     "are hidden from each other may not be testable.",
     "none needed; to test hidden pairs, let every rank see all GPUs of its host"},
    {"shm-too-small", Scope::Config, "/dev/shm is too small",
     "NCCL's SHM transport needs about 10 MB for each connection, and Docker gives a container 64 MB.",
     "enlarge /dev/shm: docker run --shm-size=1g or --ipc=host; on Kubernetes, an emptyDir with medium: Memory"},
    {"nvls-broken", Scope::Host, "NCCL fails while NVLS is on",
     "NVLS reduces inside the NVSwitch. It needs a healthy Fabric Manager, and usually shows only with three or more "
     "GPUs.",
     "keep the setting, look for errors in Fabric Manager's log, and try another NCCL", kSymptom},
    {"p2p-transport-broken", Scope::Host, "NCCL fails over P2P",
     "NCCL passes only with P2P off or limited, and no raw peer copy was seen to fail. NCCL maps memory in ways of its "
     "own (cuMem), so its version and the driver are suspects too.",
     "keep the setting, try another NCCL and another driver, and send this report to NVIDIA", kSymptom},
    {"shm-transport-broken", Scope::Host, "NCCL fails over shared host memory",
     "NCCL passes only with its SHM transport off.",
     "check that all ranks of a host share one /dev/shm and that nothing cleans it; try NCCL_CUMEM_HOST_ENABLE=0",
     kSymptom},
    {"ib-transport-broken", Scope::Fabric, "NCCL fails over InfiniBand or RoCE",
     "NCCL passes only over sockets, which are much slower.",
     "check the ports (ibstat), the GID index and the MTU, and run ib_write_bw between the hosts", kSymptom},
    {"net-transport-broken", Scope::Fabric, "NCCL fails over its network plugin",
     "NCCL passes only with the plugin unloaded and sockets in its place, which are much slower.",
     "check that the plugin matches this NCCL and is the same on every host, and test the fabric with its own tools",
     kSymptom},
    {"socket-interface", Scope::Config, "NCCL uses the wrong network interface",
     "NCCL takes the first interface that matches, even a loopback, container or link-local one that other hosts "
     "cannot reach.",
     "set NCCL_SOCKET_IFNAME to an interface that all hosts share (a leading = matches exactly), per host in "
     "/etc/nccl.conf"},
    {"firewall", Scope::Fabric, "A firewall or missing route blocks NCCL",
     "NCCL connects both ways, on ephemeral TCP ports. Ping, ssh and MPI can all work while those are blocked.",
     "let the firewall pass all TCP between the hosts (at least net.ipv4.ip_local_port_range), both ways"},
    {"tcp-fallback", Scope::Config, "NCCL uses TCP although there is InfiniBand or RoCE",
     "Everything passes, at a fraction of the speed: libibverbs or the device files are missing, or no port is "
     "active.",
     "install libibverbs (rdma-core) and pass /dev/infiniband into the container; NCCL_NET=IB turns the fallback "
     "into an error"},
    {"gdr-missing", Scope::Host, "GPUDirect RDMA is not in use",
     "Network traffic is staged through host memory. That is normal only where GPU and NIC are far apart.",
     "load nvidia-peermem, or use the open kernel modules for DMA-BUF, to get GPUDirect RDMA"},
    {"acs-iommu-nic", Scope::Host, "ACS or the IOMMU blocks traffic between GPU and NIC",
     "GPUDirect RDMA then fails with a protection error (status 4, vendor error 81) or hangs, across hosts only.",
     "turn ACS off and boot with the IOMMU off or iommu=pt; until then, set NCCL_NET_GDR_LEVEL=LOC"},
    {"roce-gid", Scope::Config, "The RoCE GID index is wrong",
     "Init passes, and the first transfer exhausts its retries (status 12).",
     "set NCCL_IB_GID_INDEX to a routable RoCE v2 entry of show_gids; from 2.21, NCCL chooses one if it is unset"},
    {"roce-rail", Scope::Fabric, "There is no route between RoCE rails",
     "NICs on different subnets cannot reach each other, so patterns that cross rails time out in ibv_modify_qp.",
     "route between the rails; until then, set NCCL_CROSS_NIC=0"},
    {"mtu-differs", Scope::Fabric, "The MTU differs across the fabric",
     "Small messages pass, and larger ones fail or hang.", "set the same MTU on every NIC and switch port"},
    {"ib-link", Scope::Link, "An InfiniBand or RoCE link is down or flaps",
     "A port error comes first, and transfers on other hosts then exhaust their retries.",
     "repair the cable or port of that link; until then, leave the device out with NCCL_IB_HCA"},
    {"nic-broken", Scope::Host, "One network card fails",
     "RDMA fails between this card and several others, and nowhere else, or the card reports a fatal error itself.",
     "check the card, its cable and its switch port (ibstat, dmesg); until then, leave out its host, or the card with "
     "NCCL_IB_HCA"},
    {"nic-slow", Scope::Host, "A network card is slow",
     "Measured alone, raw RDMA writes reach under half of what like cards do, or under a quarter of the port's rate.",
     "compare its port's rate (ibstat) and its PCIe width (lspci -vv) with another card's, and check its cable"},
    {"path-broken", Scope::Fabric, "RDMA fails between some hosts",
     "If each end works with other hosts, a switch or a route between them is at fault. Without a third host, either "
     "card may be too.",
     "run ib_write_bw between the two cards, and from each to a third host, to find the end that fails"},
    {"mtu-mismatch", Scope::Fabric, "Large RDMA packets are lost",
     "Small writes arrive and full-size ones do not. NCCL takes the ports' MTU, and never asks the switches.",
     "give the switch ports on that path the MTU of the cards (RoCE at 4096 needs about 4200), or lower the cards'"},
    {"rails-not-routed", Scope::Fabric, "Only cards on the same rail reach each other",
     "Many fabrics are built so, and a storage network is an island too. NCCL does not know, and may try to cross.",
     "none needed while NCCL passes; if a job hangs between hosts, set NCCL_CROSS_NIC=0"},
    {"gpudirect-broken", Scope::Host, "A network card cannot use GPU memory",
     "The card copies host memory to itself correctly, but not GPU memory. The network has no part in this.",
     "check ACS, the IOMMU and nvidia-peermem on that host; until then, set NCCL_NET_GDR_LEVEL=LOC"},
    {"nic-count-differs", Scope::Host, "Ranks see different numbers of network cards",
     "NCCL stops in init. A card is missing or down on some host, or NCCL_IB_HCA selects differently there.",
     "compare the 'NET/IB : Using' lines and ibstat of the hosts; NCCL_IGNORE_NET_MISMATCH=1 (for CollNet, "
     "NCCL_IGNORE_COLLNET_MISMATCH=1) runs on regardless"},
    {"nic-merge", Scope::Config, "NCCL cannot merge network cards",
     "NCCL joins nearby ports into one device. That fails if they are too many or too far apart, or if "
     "NCCL_NET_FORCE_MERGE names a card that is not there.",
     "correct or unset NCCL_NET_FORCE_MERGE, or turn merging off with NCCL_NET_MERGE_LEVEL=LOC"},
    {"nic-skipped", Scope::Config, "NCCL left out an RDMA card",
     "It could not open or query the card. That is normal for a cloud's management card, and for a card that a "
     "container was not given.",
     "if the job should use that card, pass its file in /dev/infiniband into the container; else leave it out with "
     "NCCL_IB_HCA"},
    {"gdrcopy-failed", Scope::Host, "GDRCopy fails",
     "NCCL was told to use GDRCopy, and its library or its kernel module gdrdrv refuses a call.",
     "set NCCL_GDRCOPY_ENABLE=0, or install a GDRCopy whose library and module match the driver"},
    {"rdma-ports-missing", Scope::Host, "Fewer RDMA ports are active than expected",
     "A host has fewer active ports than --expect-rdma-ports asks for. NCCL uses the others without a word.",
     "look at ibstat; check the cable and the switch port of a port that is down, and lspci for a missing card"},
    {"rdma-untested", Scope::Config, "RDMA ports were not tested",
     "NCCL uses them only between hosts, and only while they are active.",
     "to test them, run on two or more hosts; to have a port that is down count as a fault, add --expect-rdma-ports"},
    {"fabric-untested", Scope::Fabric, "The raw RDMA test did not cover everything",
     "It needs InfiniBand or RoCE through libibverbs, so it cannot test EFA, Slingshot or TCP. Beyond 64 hosts, it "
     "tests only some pairs of them.",
     "none needed for a network of another kind; --all-pairs tests every two hosts"},
    {"network-untested", Scope::Fabric, "Some TCP paths were not tested",
     "A worker died or froze while preflight connected the hosts to each other. The paths between other hosts count.",
     "run it again"},
});

}  // namespace ncclprobe::knowledge
