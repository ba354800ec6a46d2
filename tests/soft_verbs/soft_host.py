#!/usr/bin/env python3
"""Run a command on a make-believe host with InfiniBand or RoCE cards. Needs root.

usage: soft_host.py DIR HOST NICS ib|roce [OPTION]... COMMAND...

The command gets the host name nodeHOST, a /sys/class/infiniband and a /dev/infiniband with NICS cards, and DIR first
on its library path. DIR holds the libibverbs that is built from this folder. The name and the cards live in private
namespaces and end with the command. faults.c describes FABRIC_FAULT.

  down=NIC    That card's port is down. This may be given for several cards.
  no-devices  /dev/infiniband is empty, as in a container that was not given the cards.
  efa         The cards have Amazon's PCI vendor number.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

NEW_MOUNTS_AND_HOST_NAME = 0x00020000 | 0x04000000
UNUSED_GID = ":".join(["0000"] * 8)
MELLANOX, AMAZON = "0x15b3", "0x1d0f"


@dataclass
class Options:
    down: set[int] = field(default_factory=set)
    devices: bool = True
    vendor: str = MELLANOX


def take_options(words: list[str]) -> Options:
    """Remove the options from the front of the words."""
    options = Options()
    while words:
        if words[0].startswith("down="):
            options.down.add(int(words[0].removeprefix("down=")))
        elif words[0] == "no-devices":
            options.devices = False
        elif words[0] == "efa":
            options.vendor = AMAZON
        else:
            break
        words.pop(0)
    return options


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


def make_writable(folder: Path) -> None:
    """Cover a sysfs folder with a copy of its links, and of those one level down."""
    links = {
        path: os.readlink(path)
        for pattern in ("*", "*/*")
        for path in folder.glob(pattern)
        if path.is_symlink() and not path.parent.is_symlink()
    }
    subprocess.check_call(["mount", "-t", "tmpfs", "soft-host", str(folder)])
    for path, target in links.items():
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(target)


def add_pci_device(nic: int, vendor: str) -> Path:
    bus = f"0000:{0xE0 + nic:02x}"
    card = Path(f"/sys/class/.devices/pci{bus}/{bus}:00.0")
    write(
        card,
        {
            "class": "0x020700",
            "vendor": vendor,
            "device": "0x1021",
            "subsystem_vendor": vendor,
            "numa_node": "0",
            "subsystem_device": "0x0041",
            "max_link_speed": "32.0 GT/s PCIe",
            "max_link_width": "16",
            "current_link_speed": "32.0 GT/s PCIe",
            "current_link_width": "16",
        },
    )
    (card / "subsystem").symlink_to("/sys/bus/pci")
    (card.parent / "pci_bus" / bus).mkdir(parents=True)
    Path("/sys/class/pci_bus").mkdir(exist_ok=True)
    Path("/sys/class/pci_bus", bus).symlink_to(card.parent / "pci_bus" / bus)
    Path("/sys/bus/pci/devices", card.name).symlink_to(card)
    return card


def add_card(host: int, nic: int, roce: bool, options: Options) -> None:
    down = nic in options.down
    device = Path(f"/sys/class/infiniband/mlx5_{nic}")
    tail = f"{nic:02x}{host + 1:02x}"
    local, routed = f"fe80:0000:0000:0000:0200:00ff:fe00:{tail}", f"0000:0000:0000:0000:0000:ffff:c612:{tail}"
    port = {
        "state": "1: DOWN" if down else "4: ACTIVE",
        "phys_state": "2: Polling" if down else "5: LinkUp",
        "rate": "25 Gb/sec (1X EDR)",
        "link_layer": "Ethernet" if roce else "InfiniBand",
        "lid": hex(0 if roce else 16 * host + nic + 1),
        "counters/link_downed": "0",
        "counters/symbol_error": "0",
    }
    for index, gid in enumerate([local, local, routed, routed] if roce else [local] + [UNUSED_GID] * 3):
        port[f"gids/{index}"] = gid
        port[f"gid_attrs/types/{index}"] = "RoCE v2" if roce and index % 2 else "IB/RoCE v1"
    write(device / "ports/1", port)
    write(device, {"fw_ver": "28.0.0", "hca_type": "MT4129", "node_type": "1: CA"})
    (device / "device").symlink_to(add_pci_device(nic, options.vendor))
    if options.devices:
        Path(f"/dev/infiniband/uverbs{nic}").touch()


def main() -> None:
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    libraries, host, nics, link, *command = sys.argv[1:]
    options = take_options(command)
    if not command or link not in ("ib", "roce"):
        sys.exit(__doc__)
    if ctypes.CDLL(None).unshare(NEW_MOUNTS_AND_HOST_NAME) != 0:
        sys.exit("soft_host.py: cannot make namespaces; it needs root")
    subprocess.check_call(["mount", "--make-rprivate", "/"])
    socket.sethostname(f"node{host}")
    make_writable(Path("/sys/class"))
    make_writable(Path("/sys/bus/pci/devices"))
    Path("/dev/infiniband").mkdir(exist_ok=True)
    subprocess.check_call(["mount", "-t", "tmpfs", "soft-host", "/dev/infiniband"])
    for nic in range(int(nics)):
        add_card(int(host), nic, link == "roce", options)
    folders = [os.path.abspath(libraries), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
