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


def add_device(root, parent, address, **files):
    folder = parent / address
    for name, text in (files | {"current_link_width": "16", "max_link_width": "16"}).items():
        write(folder / name, text)
    (root / "sys/bus/pci/devices" / address).symlink_to(folder)
    return folder


def add_gpus(root, host):
    """Returns the stand-in NVML's lines."""
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    lines = []
    for index, socket in enumerate(s for s, gpus in enumerate(host["sockets"]) for _ in range(gpus)):
        complex_ = root / f"sys/devices/pci0000:{socket:02x}"
        bridge = add_device(root, complex_, f"0000:{socket:02x}:{index + 1:02x}.1", vendor="0x1022", device="0x1483")
        (bridge / "config").write_bytes(bridge_config(host.get("acs")))
        bus = 0x10 + index
        gpu = add_device(root, bridge, f"0000:{bus:02x}:00.0", vendor="0x10de", device="0x20f1", numa_node=str(socket))
        write(gpu / "class", "0x030200")
        if "iommu" in host:
            write(gpu / "iommu_group/type", host["iommu"])
        lines.append(f"{host['gpu']};bus={bus};{host.get('nvml', {}).get(str(index), '')}")
    return lines


def lay_out(root, name, **changes):
    """`libcuda` is the version of the driver's libraries, or None for a host without them."""
    host = json.loads((DATA / "machines" / f"{name}.json").read_text()) | changes
    write(root / "usr/lib/nvml", "\n".join(add_gpus(root, host)))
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
