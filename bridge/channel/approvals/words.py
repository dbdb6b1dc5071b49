"""Reading a yes or a no in plain words. No I/O."""

import re
import unicodedata
from typing import NamedTuple

# These are about a request wherever they are said. The casual ones may as well answer something that the agent wrote.
_FORMAL = {
    "approve": "同意|批准|允许|approved?|allow",
    "approve-turn": "本轮都同意|本轮同意|都同意|全部同意|approve for this turn|approve all",
    "deny": "拒绝|不同意|不允许|deny|denied|reject",
}
_CASUAL = {
    "approve": (
        "好[的啊吧呀]?|可以[的啊]?|行[啊吧]?|是的?|对|嗯嗯?|确认|确定|没问题|执行"
        "|ok|okay|y|yes|yep|yeah|sure|go ahead|👍|👌"
    ),
    "deny": "不|不要|不行|不可以|不用了?|别|否|算了|n|no|nope",
}
_ENDING = r" ?#?(?P<number>[0-9]{0,9})[.。!~ ]*"
_REASON = r" ?#?(?P<number>[0-9]{0,9}) ?[,，:;.。!\n] *(?P<reason>\S.*)"


class PlainDecision(NamedTuple):
    command: str
    number: str
    is_formal: bool
    has_reason: bool = False


def plain_decision(text: str) -> PlainDecision | None:
    """A yes must stand alone, since "ok, but not the second part" approves nothing. A no may go on to say why."""
    text = unicodedata.normalize("NFKC", text[:500]).lower()
    for is_formal, table in ((True, _FORMAL), (False, _CASUAL)):
        for command, words in table.items():
            if found := re.fullmatch(rf"(?:{words}){_ENDING}", text):
                return PlainDecision(command, found["number"], is_formal)
            if command == "deny" and (found := re.fullmatch(rf"(?:{words}){_REASON}", text, re.DOTALL)):
                return PlainDecision(command, found["number"], is_formal, has_reason=True)
    return None
