"""The protobuf frame of the long connection. One small message does not justify a protobuf library. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

Fields = list[tuple[int, int | bytes]]

_SEQUENCE, _LOG_ID, _SERVICE, _METHOD, _HEADER, _PAYLOAD = 1, 2, 3, 4, 5, 8
_NUMBER, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True, slots=True)
class Frame:
    """`fields` holds all but the payload as it came, since an acknowledgement echoes them."""

    fields: Fields
    headers: dict[str, str]
    payload: bytes

    def acknowledgement(self, payload: bytes, milliseconds: int) -> bytes:
        return _encode([*self.fields, _header("biz_rt", str(milliseconds)), (_PAYLOAD, payload)])


def ping(service: int) -> bytes:
    return _encode([(_SEQUENCE, 0), (_LOG_ID, 0), (_SERVICE, service), (_METHOD, 0), _header("type", "ping")])


def decode(message: bytes) -> Frame:
    """Raises `ValueError` for anything that is no frame."""
    fields, headers, payload = [], {}, b""
    for number, value in _fields_of(message):
        if number == _PAYLOAD and isinstance(value, bytes):
            payload = value
            continue
        if number == _HEADER and isinstance(value, bytes):
            pair = {key: text.decode() for key, text in _fields_of(value) if isinstance(text, bytes)}
            headers[pair.get(1, "")] = pair.get(2, "")
        fields.append((number, value))
    return Frame(fields, headers, payload)


def _header(key: str, value: str) -> tuple[int, bytes]:
    return _HEADER, _encode([(1, key.encode()), (2, value.encode())])


def _encode(fields: Fields) -> bytes:
    return b"".join(
        _varint(number << 3 | _NUMBER) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | _BYTES) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number is cut short")


def _fields_of(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        number, kind = tag >> 3, tag & 7
        if kind in _FIXED_SIZES:
            position += _FIXED_SIZES[kind]
            continue
        value, position = _read_varint(data, position)
        if kind == _NUMBER:
            yield number, value
        elif kind == _BYTES and position + value <= len(data):
            yield number, data[position : position + value]
            position += value
        else:
            raise ValueError("a field is damaged")
