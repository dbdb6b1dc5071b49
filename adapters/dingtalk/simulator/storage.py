"""Download codes, and the object store behind the signed URLs."""

import asyncio
import base64
import hmac
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from adapters.dingtalk.simulator.gateway import Gateway, hang, refusal
from adapters.dingtalk.simulator.link import SharedLink
from adapters.dingtalk.simulator.records import Download, File, FileFault, Robot
from adapters.dingtalk.simulator.state import SharedState
from bridge.model import Json

_CHUNK = 256 << 10
_PACED_CHUNK = 64 << 10
_ERROR_PAGE = "<!DOCTYPE html><html><body><h1>The file could not be served</h1></body></html>"


class Storage:
    def __init__(self, state: SharedState, gateway: Gateway) -> None:
        self._state = state
        self._key = secrets.token_bytes(16)
        self._by_code: dict[str, File] = {}
        self._by_name: dict[str, File] = {}
        self._picture_codes: set[str] = set()
        self._link = SharedLink()
        gateway.paid_route("download", "POST", "/v1.0/robot/messageFiles/download", "qyapi_robot_sendmsg", self._url)
        gateway.app.router.add_get("/ddmedia{rest:.*}", self._get, allow_head=False)

    def add(self, file: File) -> None:
        self._by_code[file.code] = file
        self._picture_codes.add(file.picture_code)

    async def _url(self, request: web.Request, robot: Robot, body: Json) -> Json:
        if not body.get("downloadCode") or not body.get("robotCode"):
            raise refusal("invalidParameter.robotCode.empty")
        code = str(body["downloadCode"])
        file = self._by_code.get(code)
        if not file and code in self._picture_codes:
            raise refusal("unknownError", 500)
        if not file or file.expired:
            raise refusal("invalidParameter.robotCode.downloadCode")
        if file.robot is not robot:
            raise refusal("invalidParameter.robotCode.auth")
        if file.url:
            return {"downloadUrl": file.url}
        state = self._state
        name = secrets.token_hex(12)
        self._by_name[name] = file
        origin = state.origin(state.hosts.files)
        if state.switches.http_download_urls:
            origin = origin.replace("https:", "http:")
        return {"downloadUrl": origin + self._signed_path(name, str(int(state.now() + state.switches.url_life)))}

    def _signed_path(self, name: str, expires: str) -> str:
        path = f"/ddmedia%2F{name}.file?Expires={expires}&OSSAccessKeyId=simulator"
        signature = base64.b64encode(hmac.digest(self._key, path.encode(), "sha1"))
        return f"{path}&Signature={quote(signature, safe='')}"

    async def _get(self, request: web.Request) -> web.StreamResponse:
        name = request.match_info["rest"].removeprefix("/").removesuffix(".file")
        if not (file := self._by_name.get(name)):
            return _store_error(404, "NoSuchKey")
        recording = self._state.recording
        download = Download(file)
        recording.downloads.append(download)
        recording.changed()
        try:
            denial = self._denial(request, name)
            response = _store_error(403, denial) if denial else await self._serve(request, download)
            download.status = response.status
            return response
        finally:
            download.finished_at = download.finished_at or time.time()
            recording.changed()

    def _denial(self, request: web.Request, name: str) -> str | None:
        expires = request.query.get("Expires", "")
        if request.raw_path != self._signed_path(name, expires) or "Content-Type" in request.headers:
            return "SignatureDoesNotMatch"
        return "AccessDenied" if int(expires) < self._state.now() else None

    async def _serve(self, request: web.Request, download: Download) -> web.StreamResponse:
        file = download.file
        fault = file.faults.pop(0) if file.faults else file.always
        if delay := self._state.switches.first_byte if file.first_byte is None else file.first_byte:
            await asyncio.sleep(delay)
        if file.gate:
            await file.gate.wait()
        if fault == "hang":
            await hang()
        if fault == "html":
            return web.Response(text=_ERROR_PAGE, content_type="text/html")
        if isinstance(fault, int):
            return _store_error(fault, "InternalError")
        if file.redirect:
            return web.Response(status=302, headers={"Location": file.redirect})
        return await self._stream(request, download, fault)

    async def _stream(self, request: web.Request, download: Download, fault: FileFault | None) -> web.StreamResponse:
        file, bandwidth = download.file, self._state.switches.bandwidth
        length = file.size // 2 if fault else file.size
        response = web.StreamResponse(headers={"Content-Type": file.content_type})
        response.content_length = length if fault == "truncate" else file.size
        download.status = response.status
        cross_link = self._link.download(bandwidth)
        try:
            await response.prepare(request)
            for chunk in _chunks(file.data, length, _PACED_CHUNK if bandwidth else _CHUNK):
                await cross_link(len(chunk))
                download.sent += len(chunk)
                # Stamped before the last write, so that nothing the client does next can seem to come earlier.
                if download.sent == file.size:
                    download.finished_at = time.time()
                await response.write(chunk)
        except ConnectionError:
            return response
        download.complete = not fault
        if fault == "stall":
            self._state.recording.changed()
            await hang()
        if fault == "cut":
            response.force_close()
        return response


def _chunks(data: bytes | Path, length: int, step: int) -> Iterator[bytes | memoryview]:
    if isinstance(data, Path):
        with data.open("rb") as source:
            for start in range(0, length, step):
                yield source.read(min(step, length - start))
    else:
        for start in range(0, length, step):
            yield memoryview(data)[start : min(start + step, length)]


def _store_error(status: int, code: str) -> web.Response:
    return web.Response(status=status, text=f"<Error><Code>{code}</Code></Error>", content_type="application/xml")
