"""What the figures were measured on."""

import os
import platform
import re
import time
from pathlib import Path

from suite.lab import STOCK_SERVERS, Lab
from tooling import servers
from tooling.shell import output
from tooling.tables import Table


def processor() -> str:
    facts = dict(re.findall(r"^\s*([^:\n]+):\s+(.*)$", output("env", "LC_ALL=C", "lscpu"), re.MULTILINE))
    hypervisor = f", under {facts['Hypervisor vendor']}" if "Hypervisor vendor" in facts else ""
    return f"{facts.get('Model name', platform.machine())}, {os.cpu_count()} cores{hypervisor}"


def in_short(lab: Lab) -> str:
    return f"{processor()}; {time.strftime('%Y-%m-%d')}, effort {lab.effort:g}."


def describe(lab: Lab) -> Table:
    clock = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource").read_text().strip()
    table = Table("machine", "Machine", ["Part", "This run"])
    table.add("Processor", processor())
    table.add("Kernel", f"Linux {platform.release()}, clock source {clock}")
    table.add("Servers", " and ".join(output(servers.pg_config(name), "--version") for name in STOCK_SERVERS))
    table.add(
        "Compilers", f"{output('rustc', '--version').split(' (')[0]}, cc {output('cc', '-dumpversion')}"
    )
    table.add("Run", f"{time.strftime('%Y-%m-%d')}, effort {lab.effort:g}")
    return table
