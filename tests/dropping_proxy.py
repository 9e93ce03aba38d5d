"""A loopback proxy in front of a test's Redis that loses the replies of one script, after the script has run."""

import json
from urllib.parse import urlsplit

from rig.proxy import Fault, Proxy
from workmem_dist.store import scripts


class DroppingProxy(Proxy):
    """Hangs up in place of the first reply to each call of `script` whose arguments `wanted` accepts."""

    def __init__(self, upstream, script, wanted):
        super().__init__(urlsplit(upstream).port)
        self.dropped = []  # each as the arguments of EVAL that follow the source
        self._script = scripts.load(script, shebang=True)
        self._wanted = wanted

    def deliver_again(self, redis):
        """Sends each call once more, as a network that had held a copy back would."""
        for call in self.dropped:
            redis.eval(self._script.source, *call)

    def _doomed(self, command):
        names = (self._script.sha.encode(), self._script.source.encode())
        if command[0] not in (b"EVAL", b"EVALSHA") or command[1] not in names or command[2:] in self.dropped:
            return False
        return self._wanted(json.loads(command[3 + int(command[2])]))

    def fault_for(self, command):
        return Fault("drop", "reply") if self._doomed(command) else None

    def strikes(self, fault, command, data):
        if data.startswith(b"-"):  # After an error such as NOSCRIPT, it has not run.
            return False
        self.dropped.append(command[2:])
        return True
