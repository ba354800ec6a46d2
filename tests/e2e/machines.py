"""Lays out a host of tests/data/machines as the folder that `--simulate machine=DIR` reads."""

import json
import shutil
import struct

from .harness import BUILD, DATA

NVML = BUILD / "tests" / "unit" / "inventory" / "libtest_nvml_v3.so"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def bridge_config(acs):
    """Without root, the kernel gives only 64 bytes. Here ACS is the second extended capability."""
    if acs is None:
        return bytes(64)
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x0001 | 0x140 << 20)
    struct.pack_into("<IHH", config, 0x140, 0x000D, 0x5F, acs)
    return bytes(config)


def add_device(root, parent, address, speed=None, **files):
    folder = parent / address
    link = {"current_link_width": "16", "max_link_width": "16"}
    if speed:
        link |= dict.fromkeys(("current_link_speed", "max_link_speed"), f"{speed:.1f} GT/s PCIe")
    for name, text in (link | files).items():
        write(folder / name, text)
    (root / "sys/bus/pci/devices" / address).symlink_to(folder)
    return folder


def add_bridge(root, host, parent, address):
    bridge = add_device(root, parent, address, host.get("pcie"), vendor="0x1022", device="0x1483")
    (bridge / "config").write_bytes(bridge_config(host.get("acs")))
    return bridge


def add_gpus(root, host):
    """Returns the stand-in NVML's lines, and the bridge that each GPU shares with the cards beside it."""
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    lines, shared = [], []
    for index, socket in enumerate(s for s, gpus in enumerate(host["sockets"]) for _ in range(gpus)):
        complex_ = root / f"sys/devices/pci0000:{socket:02x}"
        bridge = add_bridge(root, host, complex_, f"0000:{socket:02x}:{index + 1:02x}.1")
        shared.append(bridge)
        if host.get("switches"):
            shared[-1] = add_bridge(root, host, bridge, f"0000:{0x30 + index:02x}:00.0")
            bridge = add_bridge(root, host, shared[-1], f"0000:{0x40 + index:02x}:00.0")
        bus = 0x10 + index
        ids = {"vendor": "0x10de", "device": "0x20f1", "class": "0x030200", "numa_node": str(socket)}
        gpu = add_device(root, bridge, f"0000:{bus:02x}:00.0", host.get("pcie"), **ids)
        if "iommu" in host:
            write(gpu / "iommu_group/type", host["iommu"])
        lines.append(f"{host['gpu']};bus={bus};{host.get('nvml', {}).get(str(index), '')};{host.get('each_gpu', '')}")
    return lines, shared


def add_ports(root, host, beside_gpus):
    """A port is "LINK_LAYER GBITS", then the GPU that it sits beside, if any. EFA's link layer is "Unknown"."""
    for index, (device, words) in enumerate(host.get("ports", {}).items()):
        layer, gbits, *gpu = words.split()
        parent = beside_gpus[int(gpu[0])] if gpu else root / "sys/devices/pci0000:00"
        slot = add_bridge(root, host, parent, f"0000:{0x60 + index:02x}:01.0")
        vendor = "0x1d0f" if layer == "Unknown" else "0x15b3"
        card = add_device(root, slot, f"0000:{0xA0 + index:02x}:00.0", host.get("pcie"), vendor=vendor, device="0x1021")
        folder = root / "sys/class/infiniband" / device
        write(folder / "ports/1/state", "1: DOWN" if device in host.get("ports_down", []) else "4: ACTIVE")
        write(folder / "ports/1/link_layer", layer)
        write(folder / "ports/1/rate", f"{gbits} Gb/sec")
        (folder / "device").symlink_to(card)
        write(root / f"dev/infiniband/uverbs{index}")


def describe(name):
    host = json.loads((DATA / "machines" / f"{name}.json").read_text())
    return describe(host["like"]) | host if "like" in host else host


def lay_out(root, name, **changes):
    """The folder's README explains the keys. `changes` replace those of the file."""
    host = describe(name) | changes
    lines, beside_gpus = add_gpus(root, host)
    write(root / "usr/lib/nvml", "\n".join(lines))
    add_ports(root, host, beside_gpus)
    for index in range(host.get("nvswitches", 0)):
        write(root / f"proc/driver/nvidia-nvswitch/devices/{index}/information")
    for pid, command in host.get("processes", {}).items():
        write(root / f"proc/{pid}/comm", command[:15])
    if "uptime" in host:
        write(root / "proc/uptime", f"{host['uptime']} 0")
        write(root / "dev/kmsg", host.get("kmsg", ""))
    write(root / "sys/module/nvidia/version", host["driver"])
    write(root / "sys/class/dmi/id/product_name", host["board"])
    write(root / "sys/class/dmi/id/bios_version", host["bios"])
    for path, text in host.get("files", {}).items():
        write(root / path, text)
    for path in host.get("libraries", []):
        write(root / path)
    if libcuda := host.get("libcuda", host["driver"]):
        write(root / f"usr/lib/libcuda.so.{libcuda}")
        (root / "usr/lib/libcuda.so.1").symlink_to(f"libcuda.so.{libcuda}")
        shutil.copy(NVML, root / "usr/lib/libnvidia-ml.so.1")
    return root
