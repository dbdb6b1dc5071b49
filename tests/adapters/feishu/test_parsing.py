import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.feishu.parsing import Reader, stored_parts
from tests.support.feishu.chat import mention

READER = Reader("cli_a", "om_1", [mention(1, "ou_robot", "Bridge"), mention(10, "ou_wu", "Wu")], "@_user_1")
WORDS, PICTURE = {"tag": "text", "text": "see"}, {"tag": "img", "image_key": "img_1"}
MARKDOWN = {"tag": "md", "text": "see ![](img_1) not `![](img_2)`"}


def read(kind, content):
    parts = READER.parts(kind, json.dumps(content))
    return parts and [part if isinstance(part, str) else (part.kind, part.source["key"], part.name) for part in parts]


@pytest.mark.parametrize(
    ("kind", "content", "parts"),
    [
        ("text", {"text": "@_user_1 ask @_user_10 and @_all, not @_user_7"}, ["ask @Wu and @all, not @_user_7"]),
        ("text", {"text": "同意 @_user_1"}, ["同意"]),
        ("post", {"title": "T", "content": [[WORDS, PICTURE]]}, ["T\nsee", ("image", "img_1", "")]),
        ("post", {"zh_cn": {"content": [[PICTURE], [WORDS]]}}, [("image", "img_1", ""), "\nsee"]),
        ("post", {"content": [[WORDS, PICTURE]], "content_v2": [[MARKDOWN]]}, ["see", ("image", "img_1", "")]),
        ("post", {"content_v2": [[MARKDOWN]]}, ["see ", ("image", "img_1", ""), " not `![](img_2)`"]),
        ("post", {"content": [[{"tag": "at", "user_id": "ou_robot"}, {"tag": "text", "text": " /new"}]]}, ["/new"]),
        ("post", {"content": [[{"tag": "a", "text": "doc", "href": "https://a.test"}]]}, ["[doc](https://a.test)"]),
        ("post", {"content": [[{"tag": "code_block", "language": "GO", "text": "x\n"}]]}, ["```go\nx\n```"]),
        ("post", {"content": [], "files": [{"file_key": "f", "file_name": "a.pdf"}]}, [("file", "f", "a.pdf")]),
        ("audio", {"file_key": "f", "duration": 900}, [("audio", "f", "voice.opus")]),
        ("media", {"file_key": "f", "file_name": "a.mp4", "image_key": "cover"}, [("video", "f", "a.mp4")]),
        ("interactive", {"title": "Alarm", "elements": [[WORDS]]}, ["Alarm\nsee"]),
        ("location", {"name": "Office", "latitude": "30.2", "longitude": "120.1"}, ["[location] Office 30.2 120.1"]),
        ("sticker", {"file_key": "f"}, None),
        ("folder", {"file_key": "f"}, None),
    ],
)
def test_each_shape_gives_its_parts_in_order(kind, content, parts):
    assert read(kind, content) == parts


KEYS = st.sampled_from(["content", "content_v2", "tag", "text", "title", "files", "user_id", "summary", "zh_cn"])
ANYTHING = st.recursive(
    st.none() | st.integers() | st.sampled_from(["img", "at", "md", "a", "@_user_1", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from(["text", "post", "interactive", "todo", "file"]), ANYTHING)
def test_any_content_gives_parts_that_can_be_stored(kind, content):
    assert all(part.encode() for part in READER.parts(kind, json.dumps(content)) if isinstance(part, str))


def test_a_forward_that_holds_itself_ends():
    item = {"message_id": "om_1", "upper_message_id": "om_1", "msg_type": "merge_forward"}
    [record] = stored_parts("cli_a", "om_1", [item], str)
    assert record.parts[0].parts[0].parts == ()
