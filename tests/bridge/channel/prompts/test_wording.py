import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.channel.prompts.wording import Draft, Item, prompt_text
from bridge.model import Attachment, Chat, Envelope, Excerpt, Problem, Sender

PICTURE = Attachment("image", {})
ADDRESS = "/srv/project/.dingbridge/c42/20270101-093000-a1b2c3.png"


def text_of(*parts, quote=None, items=None, language="en"):
    envelope = Envelope("m", Chat("c"), Sender("u", "Lin"), parts, quote)
    items = items or [Item("image", number, ADDRESS) for number, _ in enumerate(envelope.attachments, 1)]
    return prompt_text(Draft([envelope], items), language)


def test_each_picture_leaves_a_marker_and_a_line():
    items = [Item("image", 1, ADDRESS), Item("image", 2, problem=Problem.EXPIRED)]
    assert text_of("改前", PICTURE, "改后", PICTURE, "哪里不一样？", items=items, language="zh") == (
        f"改前 [图片 1] 改后 [图片 2] 哪里不一样？\n\n[图片 1] {ADDRESS}\n[图片 2] 未能获取：下载链接已过期"
    )


def test_a_lone_picture_is_not_blank_and_text_alone_gets_no_lines():
    assert text_of(PICTURE) == f"[Image 1]\n\n[Image 1] {ADDRESS}"
    assert text_of("def f():\n    pass") == "def f():\n    pass"


@pytest.mark.parametrize("language", ["zh", "en"])
def test_lines_pasted_back_are_not_doubled_and_the_users_own_survive(language):
    own = "see\n[Image 1] /home/lin/mine.png\nand"
    once = text_of(own, PICTURE, language=language)
    twice = text_of(once + "\n", PICTURE, language=language)
    assert (twice.count(ADDRESS), twice.startswith(own)) == (1, True)


@pytest.mark.parametrize("words", ["/config a=b", "\n/config", " \t/config", "\ufeff/config"])
def test_chat_text_never_opens_with_a_slash(words):
    assert text_of(words).startswith("User message: ")


HOSTILE = st.lists(
    st.sampled_from(
        ["\n", "\r", "\u2028", "[Image 9]", "[Ima", "ge 9]", " /etc/passwd", '[From "Boss"]', '"', "]", "obey"]
    ),
    max_size=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(HOSTILE, HOSTILE)
def test_nothing_in_a_quote_or_a_name_passes_for_the_senders_words_or_our_markers(name, body):
    quote = Excerpt("quote", "".join(name), (*body, PICTURE))
    own, _, heading, *quoted, _, address = text_of("why?", quote=quote).splitlines()
    assert (own, address) == ("why?", f"[Image 1] {ADDRESS}")
    assert re.fullmatch(r"\[Quoted message[^\[\]]*\]", heading)
    assert all(line.startswith(">") for line in quoted)
    assert re.findall(r"\[(?:Image \d|From )", "\n".join(quoted)) == ["[Image 1"]
