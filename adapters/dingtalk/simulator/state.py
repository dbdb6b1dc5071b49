"""The state that the simulator's services share."""

import time
from dataclasses import dataclass, field

from adapters.dingtalk.simulator.recording import Recording
from adapters.dingtalk.simulator.records import Robot
from adapters.dingtalk.simulator.switches import Hosts, Switches


def dm_id(robot: Robot, user: str) -> str:
    return f"cid+/{robot.client_id}:{user}=="


@dataclass(slots=True)
class SharedState:
    recording: Recording
    switches: Switches
    hosts: Hosts
    secure: bool
    port: int = 0
    clock_offset: float = 0
    robots: dict[str, Robot] = field(default_factory=dict)
    users: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    disbanded: set[str] = field(default_factory=set)

    def now(self) -> float:
        """The clock by which things expire."""
        return time.time() + self.clock_offset

    def origin(self, host: str, scheme: str = "http") -> str:
        port = "" if self.port == (443 if self.secure else 80) else f":{self.port}"
        return f"{scheme}{'s' if self.secure else ''}://{host}{port}"

    def sign_in(self, client_id: object, secret: object) -> Robot | None:
        robot = self.robots.get(str(client_id))
        return robot if robot and robot.client_secret == secret else None

    def is_forbidden(self, text: str) -> bool:
        return any(word in text for word in self.switches.forbidden_words)
