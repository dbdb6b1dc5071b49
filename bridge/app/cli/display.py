"""Reports as text for a terminal."""

from __future__ import annotations

import time
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from bridge.texts.operating import say, word
from bridge.texts.phrases import translate

if TYPE_CHECKING:  # The command line starts faster without it.
    from bridge.model import Language

Report = dict[str, Any]
_OUTAGES_SHOWN = 5
_QUEUES = ("running", "waiting", "outbox", "undeliverable")
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def printable(text: object) -> str:
    """Names and errors come from outside, and must not steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def _width(text: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths)).rstrip() for row in cells)


def moment(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else "-"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def status_text(language: Language, report: Report) -> str:
    from importlib.metadata import version

    text = partial(say, language)
    if report["version"] != (installed := version("dingbridge")):  # Its report may have other keys.
        return text("status.other_version", running=printable(report["version"]), installed=installed)
    problems = text("status.separator").join(report["problems_by_language"][language])
    health = text("status.healthy") if report["healthy"] else text("status.unhealthy", problems=problems)
    channels = [
        (
            name,
            ", ".join(word(language, state) for state in c["connections"]) or "-",
            moment(c["last_message_at"]),
            *(c[key] for key in _QUEUES),
        )
        for name, c in report["channels"].items()
    ]
    agents = [
        (name, a["type"], word(language, a["state"]), a["sessions"], a["restarts"])
        for name, a in report["agents"].items()
    ]
    disk, http = report["disk"], report["http_url"] or text("status.no_http", error=report["http_problem"])
    of_which = text("status.in_workspaces", size=_size(size)) if (size := disk["workspaces_bytes"]) else ""
    used, free = _size(disk["used_bytes"]), _size(disk["free_bytes"])
    blocks = [
        text("status.title", version=report["version"], since=moment(report["started_at"]), health=printable(health)),
        table([text("status.channel_headings").split(","), *channels]),
        table([text("status.agent_headings").split(","), *agents]),
        _nodes_table(language, report["nodes"]),
        "\n".join(map(printable, _remarks(language, report))),
        text("status.machine", used=used, workspaces=of_which, free=free, http=http),
    ]
    return "\n\n".join(block for block in blocks if block)


def _nodes_table(language: Language, nodes: list[Report]) -> str:
    rows = [
        (
            node["name"] + " *" * node["is_this"],
            say(language, f"status.node_{node['state']}"),
            node["version"],
            moment(node["started_at"]),
            ", ".join(node["listening"]) or "-",
            *(node[key] for key in ("chats", "running", "waiting")),
        )
        for node in nodes
    ]
    return table([say(language, "status.node_headings").split(","), *rows]) if rows else ""


def lacks_admin(channel: Report) -> bool:
    """For a channel of the status report. It has no count where there is no platform to send alerts through."""
    return channel.get("admins") == 0


def _remarks(language: Language, report: Report) -> Iterator[str]:
    text = partial(say, language)
    for name, channel in report["channels"].items():
        if lacks_admin(channel):
            yield text("status.no_admin", name=name, fix=text("people.make_an_admin"))
        for a in channel["allowances"]:
            figures = {key: a[key] for key in ("used", "limit", "forecast")}
            spent = text("status.exhausted") if a["exhausted"] else ""
            yield text("status.allowance", name=name, allowance=word(language, a["name"]), **figures) + spent
        for outage in channel["outages"][-_OUTAGES_SHOWN:]:
            key = "status.outage" if outage["end"] else "status.ongoing_outage"
            yield text(key, name=name, start=moment(outage["start"]), end=moment(outage["end"]))
    for name, count in report["stranded"].items():
        yield text("status.stranded", name=name, count=count)
    for name, each in (*report["channels"].items(), *report["agents"].items()):
        if each["last_error"]:
            yield text("status.last_error", name=name, error=each["last_error"])


def reload_text(report: Report) -> str:
    lines = [*report["changes"], *(f"{key}: takes effect after a restart" for key in report["need_restart"])]
    return "\n".join(map(printable, [*lines, *report["failures"]])) or "Nothing changed."


def pairings_text(pairings: list[Report]) -> str:
    rows = [
        (
            p["channel"],
            p["kind"],
            p["subject"],
            "approved" if p["approved_at"] else p["code"],
            moment(p["approved_at"] or p["requested_at"]),
            p["label"],
        )
        for p in pairings
    ]
    return table([("CHANNEL", "KIND", "ID", "CODE", "SINCE", "NAME"), *rows]) if rows else "No requests and no grants."


def revoked_text(pairings: list[Report]) -> str:
    caveat = ", but the config still admits them: change its allow list too"
    return "\n".join(f"Revoked on {p['channel']}{caveat * p['still_listed']}." for p in pairings)


def usage_text(rows: list[Report], columns: Sequence[str]) -> str:
    from bridge.store.usage import cost_text

    lines = [
        (
            *(row[column] for column in columns),
            " + ".join(cost_text(amount, currency) for currency, amount in row["costs"].items()) or "-",
        )
        for row in rows
    ]
    heading = [column.upper().replace("_", " ") for column in (*columns, "cost")]
    return table([heading, *lines]) if rows else "Nothing was used in that time."


def backup_text(report: Report) -> str:
    return printable(
        f"Saved the database and {report['files'] - 1} files in {report['file']} ({_size(report['bytes'])})."
    )


def restore_text(report: Report) -> str:
    lines = [f"Restored the backup of {moment(report['backup_made_at'])}. Earlier console logins and links have ended."]
    if report["replaced_state"]:
        lines.append(printable(f"The replaced state is in {report['replaced_state']}; delete it when all is well."))
    if report["unsent_replies"]:
        lines.append(f"Replies not known to have been delivered, which will be sent: {report['unsent_replies']}.")
    if kept := report["kept_workspaces"]:
        lines.append(
            f"These workspaces exist already and were kept, so the backup's work is left out: {', '.join(kept)}."
        )
    if report["revoked"]:
        lines += ["Left out, because the replaced state no longer admitted them:", pairings_text(report["revoked"])]
    if report["admitted"] and not report["compared"]:
        advice = "These are admitted as in the backup. Run `dingbridge pairing revoke ID` for any revoked since:"
        lines += [advice, pairings_text(report["admitted"])]
    return "\n".join(lines)


def migrate_text(report: Report) -> str:
    rows = report["rows"]
    lines = [
        f"Copied and checked {sum(rows.values())} rows. Conversations: {rows['conversations']}. "
        f"Messages: {rows['messages']}.",
        f"The files are in {report['files_dir']}. The SQLite state in {report['state_dir']} is unchanged.",
    ]
    if report["replaced_files"]:
        lines.append(f"What shared_dir held before is in {report['replaced_files']}; delete it when all is well.")
    return "\n".join(map(printable, [*lines, "Now start each node with `dingbridge run`."]))


def check_text(language: Language, check: Report) -> str:
    outcome = click.style(_padded(word(language, check["outcome"]), 8), fg=_COLOURS.get(check["outcome"]))
    name, detail, fix = (printable(translate(language, check[key])) for key in ("name", "detail", "fix"))
    subject = printable(word(language, check["subject"]))
    line = outcome + say(language, "doctor.line", subject=subject, name=name, detail=detail)
    return f"{line}\n{'':8}{fix}" if fix and check["outcome"] != "ok" else line


def trace_text(report: Report) -> str:
    start = report["timeline"][0]["at"]
    rows = [
        (
            f"+{event['at'] - start:.3f}s",
            event["event"],
            " ".join(f"{key}={value}" for key, value in event.items() if key not in ("at", "event")),
        )
        for event in report["timeline"]
    ]
    where = " ".join(filter(None, (report["channel"], report["conversation"])))
    return f"{where}, {moment(start)}: {report['state']}\n{table(rows)}"
