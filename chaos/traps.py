"""Network faults that lie in wait for a script call."""

from collections import Counter
from typing import NamedTuple

from rig.proxy import Command, Fault, Proxy


class Trap(NamedTuple):
    """Springs on the next script call that contains `marker`."""

    marker: bytes
    fault: Fault


class TrappedProxy(Proxy):
    def __init__(self, backend: int, traps: list[Trap], sprung: Counter[str]) -> None:
        super().__init__(backend)
        self._traps, self._sprung = traps, sprung

    def fault_for(self, command: Command) -> Fault | None:
        if command[0] != b"EVALSHA":  # Replication and the Sentinels' own traffic pass unharmed.
            return None
        words = b" ".join(command[3 + int(command[2]) :])  # Its keys are most of a call, and hold no marker.
        for trap in self._traps:
            if trap.marker in words:
                self._traps.remove(trap)
                return trap.fault
        return None

    def strikes(self, fault: Fault, command: Command, data: bytes) -> bool:
        self._sprung[f"{fault.action} {fault.side}"] += 1
        return True
