import json
import subprocess
import sys

PROGRAM = """
import structlog
from bridge.app.logs import LevelFilter, configure_logging

def culprit():
    raise KeyError("private")

configure_logging(LevelFilter("info"))
try:
    culprit()
except KeyError as error:
    structlog.get_logger().error("task.failed", exc_info=ExceptionGroup("private", [error]))
"""


def test_a_group_of_exceptions_is_logged_by_its_first_and_without_its_message():
    line = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    event = json.loads(line)
    assert (event["exception"], event["stack"][-1].split()[-1]) == ("KeyError", "culprit")
    assert "private" not in line
