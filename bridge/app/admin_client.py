"""The CLI's end of the admin socket. A request is a command's name and its JSON arguments, a line each."""

import json
import socket
from contextlib import chdir
from pathlib import Path
from typing import Any

SOCKET_NAME = "admin.sock"
LARGEST_REQUEST = 64_000_000


class AdminError(Exception):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class NotRunning(AdminError):
    pass


def call(state_dir: Path, command: str, arguments: dict[str, Any], timeout: float = 60) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            with chdir(state_dir):  # A socket's path may hold only about 100 bytes.
                connection.connect(SOCKET_NAME)
            connection.sendall(f"{command}\n{json.dumps(arguments)}\n".encode())
            line = connection.makefile("rb").readline()
    except FileNotFoundError:
        raise NotRunning(f"dingbridge is not running on {state_dir} (a new state_dir needs a restart)") from None
    except ConnectionRefusedError:  # A bridge that stops in order removes its socket.
        advice = "See the end of its log, and start it again with `dingbridge run`"
        raise NotRunning(f"dingbridge is not running on {state_dir}: it crashed or was killed. {advice}") from None
    except PermissionError:
        raise AdminError(f"{state_dir} belongs to another account; run this as the one that runs the bridge") from None
    except OSError as error:
        raise AdminError(f"the bridge on {state_dir} does not answer: {error}") from None
    if not line:
        raise AdminError("the bridge stopped before it answered")
    reply = json.loads(line)
    if "error" in reply:
        raise AdminError(reply["error"], reply["exit_code"])
    return reply["result"]
