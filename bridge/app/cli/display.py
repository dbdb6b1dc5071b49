"""Reports as text for a terminal."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

Report = dict[str, Any]
MAKE_AN_ADMIN = "List someone in admins, or run `dingbridge pairing approve CODE --admin`."
_OUTAGES_SHOWN = 5
_QUEUES = ("running", "waiting", "outbox", "undeliverable")
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def printable(text: object) -> str:
    """Names and errors come from outside, and must not steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def moment(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else "-"


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def status_text(report: Report) -> str:
    health = "healthy" if report["healthy"] else "UNHEALTHY: " + "; ".join(report["problems"])
    channels = [("CHANNEL", "CONNECTIONS", "LAST MESSAGE", "RUNNING", "WAITING", "OUTBOX", "UNDELIVERABLE")] + [
        (name, ", ".join(c["connections"]) or "-", moment(c["last_message_at"]), *(c[key] for key in _QUEUES))
        for name, c in report["channels"].items()
    ]
    agents = [("AGENT", "TYPE", "STATE", "SESSIONS", "RESTARTS")] + [
        (name, a["type"], a["state"], a["sessions"], a["restarts"]) for name, a in report["agents"].items()
    ]
    disk, http = report["disk"], report["http_url"] or report["http_problem"]
    of_which = f" ({_size(size)} in workspaces)" if (size := disk.get("workspaces_bytes")) else ""
    blocks = [
        f"dingbridge {report['version']}, up since {moment(report['started_at'])}: {printable(health)}",
        table(channels),
        table(agents),
        "\n".join(map(printable, _remarks(report))),
        f"Disk: {_size(disk['used_bytes'])} used{of_which}, {_size(disk['free_bytes'])} free. HTTP: {http}",
    ]
    return "\n\n".join(block for block in blocks if block)


def lacks_admin(channel: Report) -> bool:
    """For a channel of the status report. It has no count where there is no platform to send alerts through."""
    return channel.get("admins") == 0


def _remarks(report: Report) -> Iterator[str]:
    for name, channel in report["channels"].items():
        if lacks_admin(channel):
            yield f"{name}: no admin, so its alerts reach nobody in the chat. {MAKE_AN_ADMIN}"
        for a in channel["allowances"]:
            spent = "; EXHAUSTED" if a["exhausted"] else ""
            use = f"{a['used']} of {a['limit']} used, {a['forecast']} expected by the month's end"
            yield f"{name}: {a['name']} allowance: {use}{spent}"
        for outage in channel["outages"][-_OUTAGES_SHOWN:]:
            end = moment(outage["end"]) if outage["end"] else "now"
            yield f"{name}: offline from {moment(outage['start'])} to {end}; messages sent then were lost"
    for name, count in report["stranded"].items():
        yield f"{name}: {count} turns and replies wait for this channel, which is not enabled in the config"
    for name, each in (*report["channels"].items(), *report["agents"].items()):
        if each["last_error"]:
            yield f"{name}: last error: {each['last_error']}"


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


def check_text(check: Report) -> str:
    outcome = click.style(f"{check['outcome']:8}", fg=_COLOURS.get(check["outcome"]))
    fix = f"\n{'':8}{printable(check['fix'])}" if check["fix"] and check["outcome"] != "ok" else ""
    return outcome + printable(f"{check['subject']}: {check['name']}: {check['detail']}") + fix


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
