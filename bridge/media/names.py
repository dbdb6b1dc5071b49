"""Names and types for files that are kept on disk."""

import itertools
import mimetypes
import re
import secrets
import time
import unicodedata
from pathlib import Path

from bridge.media.headers import PICTURE_TYPES

# File systems allow 255 bytes; the rest is for the stamp and for the suffixes of fitted and partial copies.
_NAME_BYTES = 180
_UNKNOWN_TYPE = "application/octet-stream"
_OFFICE = "application/vnd.openxmlformats-officedocument"
_EXTENSIONS = {
    **{mime_type: f".{mime_type.removeprefix('image/')}" for mime_type in PICTURE_TYPES},
    "image/jpeg": ".jpg",
    "audio/amr": ".amr",
    "audio/ogg": ".ogg",
    "audio/wav": ".wav",
    "audio/mp4": ".m4a",
    "audio/mpeg": ".mp3",
    "audio/aac": ".aac",
    "audio/flac": ".flac",
    "video/mp4": ".mp4",
    "video/quicktime": ".mov",
    "video/webm": ".webm",
    "application/pdf": ".pdf",
    "application/zip": ".zip",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
}
_TYPES = {extension: mime_type for mime_type, extension in _EXTENSIONS.items()}
_SIGNATURES = {
    rb"#!AMR": ".amr",
    rb"OggS": ".ogg",
    rb"RIFF....WAVE": ".wav",
    rb"....ftypM4A ": ".m4a",
    rb"....ftypqt  ": ".mov",
    rb"....ftyp": ".mp4",
    rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": ".mp3",
    rb"\xff[\xf1\xf9]": ".aac",
    rb"fLaC": ".flac",
    rb"\x1a\x45\xdf\xa3": ".webm",
    rb"%PDF-": ".pdf",
    rb"PK\x03\x04": ".zip",
}
_EXTENSION = re.compile(r"(?:\.tar)?\.[^\W_][\w+-]{0,15}\Z")
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Brackets could pass for a marker in the prompt, and the rest mean something to a file system or a shell.
_REPLACEMENTS = str.maketrans("[]", "()") | dict.fromkeys(map(ord, '/\\:*?"<>|`$'), ord("_"))
_serials = itertools.count(secrets.randbits(24))


def stored_name(original: str, mime_type: str, at: float) -> str:
    """A unique name that starts with the local time. The type supplies the extension when `original` has none."""
    name = "".join(" " if unicodedata.category(letter) in _INVISIBLE else letter for letter in original)
    name = " ".join(name.translate(_REPLACEMENTS).split()).rstrip(". ")
    own = _extension_of(name)
    extension = own or _EXTENSIONS.get(mime_type, "" if name else ".bin")
    stem = re.sub(r"\A[._ ]*\.[._ ]*", "", name.removesuffix(own))
    stem = stem.encode()[: _NAME_BYTES - len(extension.encode())].decode(errors="ignore").rstrip(". ")
    stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.localtime(at))}-{next(_serials) % (1 << 24):06x}"
    return f"{stamp}-{stem}{extension}" if stem else f"{stamp}{extension}"


def file_type(path: Path, original: str) -> str:
    """The type of a file that is not a picture, whatever its name claims."""
    extension = _extension_of(original).lower()
    named = _TYPES.get(extension) or mimetypes.guess_type(f"file{extension}")[0]
    if named and named not in PICTURE_TYPES:
        return named
    with path.open("rb") as file:
        start = file.read(16)
    found = (_TYPES[known] for magic, known in _SIGNATURES.items() if re.match(magic, start, re.DOTALL))
    return next(found, _UNKNOWN_TYPE)


def _extension_of(name: str) -> str:
    match = _EXTENSION.search(name)
    return match[0] if match else ""
