"""The error with which a handler refuses a request."""

from bridge.model import AttachmentError, Problem

_STATUSES = {Problem.TOO_LARGE: 413, Problem.STALLED: 408, Problem.DISK_FULL: 507, Problem.NOT_FOUND: 404}


class Refusal(Exception):
    """`code` is the API's stable `error`, and also the key of its message in the texts' `[error]` table."""

    def __init__(self, status: int, code: str, detail: str = "") -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.detail = detail

    @classmethod
    def not_found(cls) -> "Refusal":
        return cls(404, "not_found")

    @classmethod
    def of_file(cls, error: AttachmentError) -> "Refusal":
        return cls(_STATUSES.get(error.problem, 422), error.problem)
