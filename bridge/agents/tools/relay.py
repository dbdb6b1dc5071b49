"""The program that an agent starts as our MCP server. It only carries bytes between its stdio and the bridge."""

import asyncio
import sys
from pathlib import Path

from bridge.agents.protocol import ToolServer
from bridge.agents.tools.tool import SERVER_NAME

PORT_VARIABLE = "DINGBRIDGE_TOOLS_PORT"
TOKEN_VARIABLE = "DINGBRIDGE_TOOLS_TOKEN"
_INTERPRETER = Path(sys.executable).resolve()

# Given on the command line, so that a sandbox need not show our package. The low-level modules load fastest.
_PROGRAM = f"""
import _socket, _thread, os
link = _socket.socket()
link.connect(("127.0.0.1", int(os.environ["{PORT_VARIABLE}"])))
link.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
link.sendall(os.environ["{TOKEN_VARIABLE}"].encode() + bytes([10]))
def send():
    while data := os.read(0, 65536):
        link.sendall(data)
    link.shutdown(_socket.SHUT_WR)
_thread.start_new_thread(send, ())
while data := link.recv(65536):
    while data:
        data = data[os.write(1, data):]
os._exit(0)
"""


def relay_server(port: int, token: str, tools: tuple[str, ...], listed: asyncio.Event) -> ToolServer:
    command = (str(_INTERPRETER), "-I", "-S", "-c", _PROGRAM)
    return ToolServer(SERVER_NAME, command, {PORT_VARIABLE: str(port), TOKEN_VARIABLE: token}, tools, listed)
