"""Jobs that misbehave as a faulty decoder would. They are here so that the decoder's process can import them."""

import os
import re
import signal
import time
from dataclasses import dataclass

from bridge.model import StoredFile


@dataclass(frozen=True)
class Misbehave:
    """Writes its process id to the picture's path first."""

    picture: StoredFile
    how: str
    reduction: int = 1

    @property
    def pictures(self):
        return (self.picture,)

    def run(self):
        self.picture.path.write_text(f"{os.getpid()}\n")
        match self.how:
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "spin":
                re.match(r"(a+)+b", "a" * 80)  # Holds the interpreter's lock, as a decoder in C may.
            case "sleep":
                time.sleep(100)
            case "allocate":
                return len(bytes(1 << 30))
        return "done"
