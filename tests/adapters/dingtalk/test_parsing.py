import json
import re
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.dingtalk.parsing import Malformed, QuotaExhausted, parse_callback
from bridge.model import Attachment, Chat, Excerpt, Sender

COMMON = {
    "msgId": "msg+A/==",
    "createAt": 1790000000500,
    "conversationId": "cid1",
    "conversationType": "1",
    "senderId": "$:u1",
    "senderStaffId": "user001",
    "senderNick": "Lin",
    "senderCorpId": "corp1",
    "chatbotUserId": "$:bot",
    "chatbotCorpId": "corp1",
    "robotCode": "ding1",
    "sessionWebhook": "https://hook.test/s",
    "sessionWebhookExpiredTime": "1790005400000",
}
GROUP = {"conversationType": "2", "conversationTitle": "Build", "atUsers": [{"dingtalkId": "$:bot"}]}
DOCUMENT = "https://docs.test/i/nodes/abc"
DRIVE_FILE = "dingtalk://page?route=previewDentry&type=file&spaceId=1&fileId=2"
NO_PICTURE = Attachment("image", {})


def is_command(envelope):
    return bool(re.fullmatch(r"(?i)[/／](new|status|help|(stop|approve|deny)\b.*)", envelope.text))


def parse(robot_name="", **fields):
    return parse_callback(json.dumps({**COMMON, **fields}), is_command, robot_name)


def item(code):
    return {"type": "picture", "downloadCode": code}


def image(code):
    return Attachment("image", {"code": code})


def rich(*items):
    return {"richText": [{"text": each} if isinstance(each, str) else each for each in items]}


def entry(sender, *parts):
    return Excerpt("entry", sender, parts)


def quote_of(replied, **fields):
    return parse(msgtype="text", text={"content": " why?", "isReplyMsg": True, "repliedMsg": replied}, **fields).quote


def test_a_message_says_who_wrote_where_and_how_to_answer():
    envelope = parse(msgtype="text", text={"content": " hello"}, **GROUP)
    assert (envelope.chat, envelope.sender) == (Chat("cid1", True, "Build"), Sender("user001", "Lin", True))
    assert (envelope.message_id, envelope.created_at, envelope.parts) == ("msg+A/==", 1790000000.5, ("hello",))
    assert envelope.route == {
        "webhook": "https://hook.test/s",
        "webhook_expires": 1790005400,
        "staff_id": "user001",
        "robot_code": "ding1",
        "message_id": "msg+A/==",
    }


@pytest.mark.parametrize("fields", [{"senderStaffId": ""}, {"senderStaffId": None}, {"senderCorpId": "corp2"}])
def test_an_outsider_has_no_staff_id(fields):
    envelope = parse(msgtype="text", text={"content": "hi"}, **fields)
    assert (envelope.sender, envelope.route["staff_id"]) == (Sender("$:u1", "Lin", False), "")


@pytest.mark.parametrize(
    ("msgtype", "content", "parts"),
    [
        (
            "richText",
            rich("old:", item("c1"), "new:", item("c2"), item("c3")),
            ("old:", image("c1"), "new:", image("c2"), image("c3")),
        ),
        ("richText", rich("why red?", "\n", item("c1"), "and here"), ("why red?\n", image("c1"), "and here")),
        ("richText", rich("un", {"type": "text", "text": "bold", "attrs": {}}, "\n", "  x"), ("unbold\n  x",)),
        (
            "richText",
            rich({**item("good"), "pictureDownloadCode": "bad"}),
            (Attachment("image", {"code": "good", "fallback_code": "bad"}),),
        ),
        ("richText", rich({"pictureDownloadCode": "p"}), (Attachment("image", {"fallback_code": "p"}),)),
        ("richText", rich({"pictureUrl": "https://x.test"}), (Attachment("image", {"url": "https://x.test"}),)),
        ("richText", rich({"type": "picture"}), (NO_PICTURE,)),
        ("richText", rich({"type": "voice", "downloadCode": "v"}), (Attachment("audio", {"code": "v"}),)),
        ("richText", rich("a", {"type": "audio", "recognition": "said"}, "b"), ("a\nsaid\nb",)),
        (
            "richText",
            rich({"type": "file", "downloadCode": "f", "fileName": "a.txt"}),
            (Attachment("file", {"code": "f"}, "a.txt"),),
        ),
        ("richText", rich({"type": "skill", "skillData": {"displayName": "Draw"}}, "a cat"), ("Draw a cat",)),
        ("picture", {"downloadCode": "c1"}, (image("c1"),)),
        ("image", {"pictureUrl": "https://x.test"}, (Attachment("image", {"url": "https://x.test"}),)),
        (
            "file",
            {"fileName": "季度 plan.pdf", "downloadCode": "f1", "spaceId": "1"},
            (Attachment("file", {"code": "f1"}, "季度 plan.pdf"),),
        ),
        ("audio", {"downloadCode": "v", "recognition": "几点了"}, ("几点了",)),
        ("audio", {"downloadCode": "v", "recognition": " "}, (Attachment("audio", {"code": "v"}),)),
        ("audio", {}, (Attachment("audio", {}),)),
        ("video", {"downloadCode": "v", "duration": "5"}, (Attachment("video", {"code": "v"}),)),
        ("markdown", {"title": "Plan", "text": "# Plan\n- a"}, ("# Plan\n- a",)),
        ("interactiveCard", {"biz_custom_action_url": DOCUMENT}, (DOCUMENT,)),
        ("interactiveCard", {"biz_custom_action_url": DRIVE_FILE}, (f"{DRIVE_FILE}\n", Attachment("file", {}))),
        (
            "actionCard",
            {"title": "Doc", "text": "Read it", "actionUrlItemList": [{"actionUrl": DOCUMENT}]},
            (f"Doc\nRead it\n{DOCUMENT}",),
        ),
    ],
)
@pytest.mark.parametrize("wrap", [dict, json.dumps])
def test_each_type_gives_its_parts_in_order(msgtype, content, parts, wrap):
    envelope = parse(msgtype=msgtype, content=wrap(content))
    assert (envelope.parts, envelope.unsupported, envelope.quote) == (parts, "", None)


@pytest.mark.parametrize(
    ("fields", "parts"),
    [
        ({"msgtype": "markdown", "text": {"content": "**a**"}}, ("**a**",)),
        ({"msgtype": "reply", "text": {"content": "a"}}, ("a",)),
        ({"msgtype": "richText", "richText": {"richTextList": [{"text": "a"}, item("c")]}}, ("a", image("c"))),
        ({"msgtype": "audio", "audio": {"recognition": "said"}}, ("said",)),
        (
            {"msgtype": "file", "file": {"fileName": "a.txt"}, "content": {"downloadCode": "f"}},
            (Attachment("file", {"code": "f"}, "a.txt"),),
        ),
    ],
)
def test_older_locations_are_read(fields, parts):
    assert parse(**fields).parts == parts


@pytest.mark.parametrize(
    ("msgtype", "named"),
    [("unknownMsgType",) * 2, ("location",) * 2, ("interactiveCard",) * 2, (None, "unknown"), ("a\n<b>", "ab")],
)
def test_an_unreadable_type_is_named(msgtype, named):
    envelope = parse(msgtype=msgtype, content={"unknownMsgType": "不支持"})
    assert (envelope.unsupported, envelope.parts) == (named, ())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("     if a:\n\n        b()\n", "    if a:\n\n        b()"),
        (" \n  first", "  first"),
        ("@Bridge /new", "/new"),
        ("@小助手 ／Stop now", "／Stop now"),
        ("@研发小秘书 /new", "/new"),
        ("@Bridgeclean /tmp", "@Bridgeclean /tmp"),
        ("@小钉帮我清理 /tmp", "@小钉帮我清理 /tmp"),
        (" @Mapping /users", "@Mapping /users"),
        (" @Override 是什么", "@Override 是什么"),
        (" @types/node", "@types/node"),
        (' {"text": "typed"}', '{"text": "typed"}'),
    ],
)
def test_group_text_keeps_its_words_and_layout(content, words):
    assert parse(msgtype="text", text={"content": content}, **GROUP).parts == (words,)


@pytest.mark.parametrize(
    ("items", "parts"),
    [
        (["@Bridge", "why?", item("c")], ("why?", image("c"))),
        (["@Bridge", " why?\n    x"], ("why?\n    x",)),
        (["@Bridgewhy does it fail"], ("@Bridgewhy does it fail",)),
        (["@BridgeAPI报错了"], ("@BridgeAPI报错了",)),
        (["@Bridgeexplain", item("c")], ("@Bridgeexplain", image("c"))),
        (["@Bridge同意"], ("同意",)),
        (["@Bridge 拒绝 7"], ("拒绝 7",)),
        (["@AI助手同意"], ("同意",)),
        (["@Bridge不同意"], ("@Bridge不同意",)),
        (["@小钉需要助理同意"], ("@小钉需要助理同意",)),
        (["@研发小秘书", "看看"], ("看看",)),
        (["@AI助手 看看"], ("看看",)),
        (["@研发助手 ", item("c")], (image("c"),)),
        (["@小钉 看看"], ("看看",)),
        (["@研发小秘书 /new"], ("/new",)),
        (["@Bridge/new"], ("/new",)),
        (["@小助手帮我看看", item("c")], ("@小助手帮我看看", image("c"))),
        (["look", "@Bridge", "here"], ("look here",)),
        (["看看 @小钉"], ("看看",)),
        (["@研发小秘书 what is @Override for"], ("@研发小秘书 what is @Override for",)),
        (["@小助手看看 ", item("c"), "why @Test fails"], ("@小助手看看 ", image("c"), "why @Test fails")),
        (["@Override fails ", "@研发小秘书"], ("@Override fails @研发小秘书",)),
        (["mail a@b.com about @types/node"], ("mail a@b.com about @types/node",)),
        ([{"type": "at", "atName": "Bridge", "atUserId": "$:bot"}, " hi"], ("hi",)),
    ],
)
def test_the_mention_leaves_rich_text_and_the_words_stay(items, parts):
    assert parse(msgtype="richText", content=rich(*items), **GROUP).parts == parts


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["@Wu", "@Bridge", "compare"], "@Wu @Bridge compare"),
        ([{"type": "at", "atName": "Wu", "atUserId": "$:u2"}, {"type": "at", "atUserId": "$:bot"}, "hi"], "@Wu hi"),
    ],
)
def test_a_mention_that_may_be_a_colleagues_stays(items, words):
    group = {**GROUP, "atUsers": [{"dingtalkId": "$:u2"}, {"dingtalkId": "$:bot"}]}
    assert parse(msgtype="richText", content=rich(*items), **group).text == words
    assert parse(msgtype="text", text={"content": " @Wu /approve it"}, **group).text == "@Wu /approve it"


@pytest.mark.parametrize(
    "words",
    [
        "帮我写个机器人",
        "写个助手 用Python",
        "找助理",
        "停",
        "帮我清理 /tmp",
        "看看input/output",
        "查api/status",
        "解释 /new 的作用",
    ],
)
def test_words_that_run_on_from_a_chinese_name_are_kept(words):
    assert parse(msgtype="richText", content=rich(f"@小钉{words}"), **GROUP).text == f"@小钉{words}"


@pytest.mark.parametrize(
    ("items", "parts"),
    [
        (["@Bridgewhy does it fail"], ("why does it fail",)),
        (["@Bridge为什么 fail"], ("为什么 fail",)),
        (["@Bridge ", item("c")], (image("c"),)),
        ([item("c"), "\n", "@Bridge"], (image("c"),)),
        (["@Bridge what is @Override for"], ("what is @Override for",)),
        (["@Override fails ", "@Bridge"], ("@Override fails",)),
        (["@Bridgeexplain /new"], ("explain /new",)),
        (["is @Bridgeton down @Bridge"], ("is @Bridgeton down @Bridge",)),
    ],
)
def test_a_known_name_is_removed_exactly(items, parts):
    assert parse(msgtype="richText", content=rich(*items), robot_name="Bridge", **GROUP).parts == parts


def test_nothing_is_taken_for_a_mention_in_a_dm():
    assert parse(msgtype="richText", content=rich("@Override", " why")).text == "@Override why"


@pytest.mark.parametrize(
    ("kind", "content", "parts"),
    [
        ("text", {"text": "words"}, ("words",)),
        ("text", {"content": "a\n  b"}, ("a\n  b",)),
        ("text", '{"text": "words"}', ("words",)),
        ("text", '{"port": 80}', ('{"port": 80}',)),
        ("text", '{"code": 500, "message": "boom"}', ('{"code": 500, "message": "boom"}',)),
        ("text", '{"role": "user", "content": "hi"}', ('{"role": "user", "content": "hi"}',)),
        ("text", '{"title": "a"}', ('{"title": "a"}',)),
        ("text", {"text": "q8Zk3+Lw0aB/9xYt\nPq7w==||3||1||68"}, ()),
        ("text", {"text": "isFeatureEnabled||force"}, ("isFeatureEnabled||force",)),
        (None, {"text": "old"}, ("old",)),
        (None, rich("old", item("q")), ("old", image("q"))),
        ("markdown", {"text": "**a**"}, ("**a**",)),
        ("picture", {"downloadCode": "q1"}, (image("q1"),)),
        (
            "richText",
            rich(
                {"msgType": "at", "atName": "Wu"},
                {"msgType": "text", "content": "see"},
                {"msgType": "emoji", "content": "[赞]"},
                {"msgType": "picture", "downloadCode": "q1"},
                item("q2"),
            ),
            ("@Wu see[赞]", image("q1"), image("q2")),
        ),
        ("file", {"downloadCode": "f", "fileName": "a.pdf"}, (Attachment("file", {"code": "f"}, "a.pdf"),)),
        ("audio", {"downloadCode": "v", "recognition": "said"}, ("said",)),
        ("unknownMsgType", {"unknownMsgType": "不支持"}, ()),
        ("unknownMsgType", {"fileId": "7", "fileName": "a.pdf"}, (Attachment("file", {"id": "7"}, "a.pdf"),)),
        ("location", {"latitude": 30}, (Attachment("file", {}, "location"),)),
        ("chatRecord", {"title": "T", "summary": "Wu: hi"}, (Excerpt("record", "T", (entry("Wu", "hi"),)),)),
        ("interactiveCard", None, ()),
        ("interactiveCard", {"biz_custom_action_url": DOCUMENT}, (DOCUMENT,)),
        ("interactiveCard", {"cardData": {"cardParamMap": {"msgContent": "plan"}}}, ("plan",)),
        (
            "interactiveCard",
            {
                "cardContent": [
                    {
                        "elementType": "RICHTEXT",
                        "children": [
                            {"elementType": "TEXT", "value": "plan"},
                            {"elementType": "UNKNOWN", "value": "{}"},
                            {"elementType": "IMAGE", "downloadCode": "q"},
                            {"elementType": "LINK", "value": DOCUMENT},
                        ],
                    }
                ]
            },
            ("plan\n", image("q"), DOCUMENT),
        ),
    ],
)
def test_each_type_can_be_quoted(kind, content, parts):
    assert quote_of({"msgType": kind, "senderId": "$:u2", "content": content}) == Excerpt("quote", parts=parts)


@pytest.mark.parametrize(
    ("fields", "quote"),
    [
        ({"content": {**rich("why?"), "repliedMsg": {"content": {"text": "a"}}}}, Excerpt("quote", parts=("a",))),
        ({"content": {**rich("why?"), "quoteContent": "a"}}, Excerpt("quote", parts=("a",))),
        ({"content": {**rich("why?"), "isReplyMsg": True}}, Excerpt("quote")),
        (
            {"content": rich("why?"), "originalMsgId": "m", "originalProcessQueryKey": "k"},
            Excerpt("own_reply", receipt="k"),
        ),
        (
            {
                "content": rich("why?"),
                "quoteMessage": {"msgtype": "text", "text": {"content": "a"}, "senderNick": "Wu"},
            },
            Excerpt("quote", "Wu", ("a",)),
        ),
    ],
)
def test_a_quote_is_found_wherever_it_sits(fields, quote):
    envelope = parse(msgtype="richText", **fields)
    assert (envelope.parts, envelope.quote) == (("why?",), quote)


def test_a_quote_of_a_person_carries_the_id_of_their_message():
    assert quote_of({"msgId": "m1", "senderId": "$:u2"}) == Excerpt("quote", receipt="m1")
    assert quote_of(None, originalMsgId="m1") == Excerpt("quote", receipt="m1")


def test_other_people_who_are_mentioned_are_listed_by_name_or_else_by_id():
    users = [{"dingtalkId": "$:bot"}, {"dingtalkId": "$:a", "staffId": "a"}, {"dingtalkId": "$:b", "staffId": "b"}]
    content = rich("ask", {"type": "at", "atName": "Wu", "atUserId": "a"})
    assert parse(msgtype="richText", content=content, **GROUP).mentions == ()
    everyone = GROUP | {"atUsers": [*users, {"dingtalkId": "$:outsider"}]}
    assert parse(msgtype="richText", content=content, **everyone).mentions == ("Wu", "b", "$:outsider")


def test_a_quote_of_the_robot_carries_what_finds_it_again():
    replied = {"msgType": "interactiveCard", "senderId": "$:bot", "createdAt": 1789999990000}
    assert quote_of(replied, originalProcessQueryKey="k") == Excerpt("own_reply", receipt="k", sent_at=1789999990)


ENTRIES = [
    {"senderName": "Wu", "msgType": "text", "content": "before"},
    {"senderNick": "Li", "msgType": "picture", "content": "[图片]"},
    {"sender": "Xu", "content": {"text": "after"}},
    {"senderId": "$:u9", "msgType": "picture", "downloadCode": "c"},
    {"sender": "Ma", "body": '{"port": 80, "message": "in use"}'},
]
READ = (
    entry("Wu", "before"),
    entry("Li", NO_PICTURE),
    entry("Xu", "after"),
    entry("$:u9", image("c")),
    entry("Ma", '{"port": 80, "message": "in use"}'),
)


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        ({"chatRecord": json.dumps(ENTRIES), "summary": "Wu: bef…"}, READ),
        ({"records": ENTRIES}, READ),
        ({"messages": ENTRIES}, READ),
        ({"summary": "Wu: before\nLi：[图片]", "chatRecord": "[]"}, READ[:2]),
        ({"summary": json.dumps(["Wu: before", DOCUMENT])}, (READ[0], entry("", DOCUMENT))),
        ({"summary": "[]", "chatRecord": "[]"}, ()),
        (
            {"chatRecord": [{"sender": "Wu", "msgType": "chatRecord", "content": {"chatRecord": ENTRIES}}]},
            (entry("Wu", Excerpt("record", "", READ)),),
        ),
    ],
)
def test_a_forwarded_record_is_set_apart_entry_by_entry(content, entries):
    envelope = parse(msgtype="chatRecord", content={"title": "Chat", **content})
    assert (envelope.parts, envelope.text) == ((Excerpt("record", "Chat", entries),), "")


@pytest.mark.parametrize("fields", [{"errorMessage": "已暂停"}, {"errMsg": "已暂停"}, {"errCode": 20001}])
def test_a_spent_allowance_is_not_a_message(fields):
    assert parse(msgtype="text", **fields).envelope.sender.id == "user001"
    assert parse_callback(json.dumps(fields), is_command) == QuotaExhausted()


@pytest.mark.parametrize("data", ["", "{", "null", "[]", '"a"', "{}", '{"msgId": "m"}', "[" * 100_000], ids=len)
def test_what_is_not_a_message_is_malformed(data):
    assert isinstance(parse_callback(data, is_command), Malformed)


@pytest.mark.parametrize("number", ["9" * 5000, "1e999", "NaN", "-5", "true"], ids=len)
def test_an_absurd_time_does_not_cost_the_message(number):
    data = json.dumps({**COMMON, "text": {"content": "a\0b\ud83d"}}).replace("1790000000500", number)
    envelope = parse_callback(data, is_command)
    assert (envelope.created_at, envelope.text) == (0, "a\ufffdb\ufffd")


def test_endless_nesting_is_cut_off():
    record, node = {}, {}
    for _ in range(250):
        record = {"sender": "Wu", "msgType": "chatRecord", "chatRecord": [record]}
        node = {"value": "x", "children": [node]}
    assert repr(parse(msgtype="chatRecord", content=record).parts).count("'record'") == 6
    assert parse(msgtype="interactiveCard", content={"cardContent": [node]}).text.count("x") == 33


KEYS = (
    "text content richText type msgType downloadCode fileName repliedMsg chatRecord summary cardContent children value"
)
TYPES = ["text", "richText", "picture", "file", "audio", "chatRecord", "interactiveCard", "markdown", "at", "skill"]
VALUES = st.recursive(
    st.sampled_from([*TYPES, None, True, 1e300, "", " ", "@a", "@a /new", "\0", "\ud800", "[]", "a: b"]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
        inner.map(json.dumps),
    ),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from([*COMMON, *GROUP, "text", "quoteMessage"]), VALUES, max_size=2), VALUES)
def test_any_callback_gives_a_result_that_can_be_stored(overrides, value):
    for msgtype in TYPES:
        for content in (value, dict.fromkeys(KEYS.split(), value)):
            result = parse(**{**GROUP, "msgtype": msgtype, "content": content, **overrides})
            stored = json.dumps(asdict(result), ensure_ascii=False, allow_nan=False).encode()
            assert b"\\u0000" not in stored.replace(b"\\\\", b"")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text("ab 看\n/", max_size=6) | st.integers(0, 9).map(lambda n: item(f"c{n}")), max_size=8))
def test_no_word_or_picture_after_a_mention_is_lost(items):
    envelope = parse(msgtype="richText", content=rich("@Bridge ", *items), robot_name="Bridge", **GROUP)
    kept, sent = ("".join(each for each in parts if isinstance(each, str)) for parts in (envelope.parts, items))
    assert kept.strip() == sent.strip()
    assert envelope.attachments == tuple(image(each["downloadCode"]) for each in items if isinstance(each, dict))
