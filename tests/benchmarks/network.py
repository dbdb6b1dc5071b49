"""The simulator over TLS: under DingTalk's own names in a private namespace, or else on loopback."""

import os
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import trustme

from adapters.dingtalk.simulator import REAL_HOSTS, Simulator, Switches

NO_DELAY = {"api_delay": 0, "first_byte": 0, "bandwidth": None}
OFFICE_LINK = {"api_delay": 0.06, "first_byte": 0.08, "bandwidth": 200e6 / 8}
UP_TO_THE_MODEL = 50e6 / 8

_INSIDE = "DINGBRIDGE_BENCH_NAMESPACE"
_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
_LOOPBACK_UP = ["ip", "link", "set", "lo", "up"]


def enter_namespace():
    """Starts this program again where nothing can leave the machine. False if the system does not allow that."""
    if os.environ.get(_INSIDE) == str(os.getpid()):
        subprocess.run(_LOOPBACK_UP, check=True)
        return True
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*_UNSHARE, *_LOOPBACK_UP], check=True, capture_output=True)
        os.execvpe(_UNSHARE[0], [*_UNSHARE, *sys.orig_argv], os.environ | {_INSIDE: str(os.getpid())})
    return False


@dataclass(frozen=True)
class Network:
    """`trust` is the environment in which a bridge accepts the simulator's certificate."""

    dingtalk: Simulator
    trust: dict[str, str]

    def set_link(self, link):
        for switch, value in link.items():
            setattr(self.dingtalk.switches, switch, value)


@asynccontextmanager
async def serve(folder, is_private):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*astuple(REAL_HOSTS), "127.0.0.1").configure_cert(tls)
    own, bundle = folder / "ca.pem", folder / "bundle.pem"
    authority.cert_pem.write_to_path(own)
    # With the system's certificates, since loading them is part of a real start.
    system = ssl.get_default_verify_paths().cafile
    bundle.write_bytes(own.read_bytes() + (Path(system).read_bytes() if system else b""))
    place = {}
    if is_private:
        (hosts := folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(astuple(REAL_HOSTS))}\n")
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
        place = {"port": 443, "hosts": REAL_HOSTS}
    # Under a rate limit the peer drops pictures.
    async with Simulator(Switches(qps=None, webhook_per_minute=None), tls=tls, **place) as dingtalk:
        yield Network(dingtalk, {"SSL_CERT_FILE": str(bundle), "NODE_EXTRA_CA_CERTS": str(own)})
