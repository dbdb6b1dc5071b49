"""How the simulator behaves. Times are seconds, sizes are bytes, and None turns a limit off."""

from dataclasses import dataclass, field

from adapters.dingtalk.simulator.records import Api


@dataclass(slots=True)
class Switches:
    # Speed. `delays` overrides `api_delay` per API, and a file's own `first_byte` overrides this one.
    api_delay: float = 0
    delays: dict[Api, float] = field(default_factory=dict)
    first_byte: float = 0
    bandwidth: float | None = None  # bytes a second, shared by all downloads

    # Stream
    redeliver_after: float | None = 60  # a message that is not acked comes once more
    offline: bool = False  # tickets and handshakes get 503

    # The status and code with which the new host refuses a stale token
    stale_token: tuple[int, str] = (400, "InvalidAuthentication")

    # Limits. The allowances count down to zero.
    qps: int | None = 20
    api_allowance: int | None = None
    stream_allowance: int | None = None

    # Downloads
    url_life: float = 900
    http_download_urls: bool = False  # hand out http:// although TLS is served

    # Sends
    webhook_per_minute: int | None = 20
    webhook_files: bool = True
    forbidden_words: tuple[str, ...] = ()
    listed_uploads_only: bool = False

    # QR registration
    poll_interval: float = 5


@dataclass(frozen=True, slots=True)
class Hosts:
    """The names in the URLs that are handed out. The caller makes them resolve to the simulator."""

    api: str
    oapi: str
    stream: str
    files: str


REAL_HOSTS = Hosts(
    api="api.dingtalk.com",
    oapi="oapi.dingtalk.com",
    stream="wss-open-connection.dingtalk.com",
    files="wukong-file-im-zjk.oss-cn-zhangjiakou.aliyuncs.com",
)
