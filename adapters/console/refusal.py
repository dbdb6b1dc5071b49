"""The error with which a handler refuses a request."""

from adapters.console.texts import size, texts
from bridge.model import AttachmentError, Language, Problem
from bridge.settings import Limits

_STATUSES = {Problem.TOO_LARGE: 413, Problem.STALLED: 408, Problem.DISK_FULL: 507, Problem.NOT_FOUND: 404}


class Refusal(Exception):
    """`code` is the API's stable `error`. It is also the key of its message in `[error]`, unless `cause` is given.

    `value` is what that message names, such as a limit.
    """

    def __init__(self, status: int, code: str, detail: str = "", *, cause: str = "", value: object = None) -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.detail = detail
        self.cause = cause or code
        self.value = value

    @classmethod
    def not_found(cls) -> "Refusal":
        return cls(404, "not_found")

    @classmethod
    def of_file(cls, error: AttachmentError, limits: Limits) -> "Refusal":
        passed = {
            Problem.TOO_LARGE: size(limits.download_bytes),
            Problem.TOO_MANY_PIXELS: f"{limits.picture_pixels:,}",
            Problem.STALLED: f"{limits.download_stall:g}",
        }
        return cls(_STATUSES.get(error.problem, 422), error.problem, value=passed.get(error.problem))

    def message(self, language: Language) -> str:
        return str(texts(language)["error"][self.cause].format(self.value))
