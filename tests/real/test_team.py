"""A team at work, with real agents in the sandbox and the default settings. Only the models and DingTalk are fakes."""

import asyncio
import json
import re

import pytest

from tests.support import programs
from tests.support.fake_model import Call, SeenImage, Shell
from tests.support.pictures import picture
from tests.support.projects import Site

pytestmark = pytest.mark.timeout(400)

SLOW_AGENT = 120
DEFAULTS = dict.fromkeys(("merge_window", "progress_after", "allow_users", "allow_groups"))
CART = "def total(prices):\n    return sum(prices[1:])\n\n\ndef label(amount):\n    return f'{amount}'\n"
CART_TEST = (
    "import unittest\nfrom cart import label, total\n\n\nclass Cart(unittest.TestCase):\n"
    "    def test_total(self):\n        self.assertEqual(total([1, 2]), 3)\n\n"
    "    def test_label(self):\n        self.assertEqual(label(3), '3.00')\n"
)
RUN_TESTS = "python3 -B -m unittest"


async def said(chat):
    return (await chat.next_message(SLOW_AGENT)).text


async def reply_to(chat, words):
    await chat.text(words)
    return await said(chat)


def agent_table(name, site, model):
    """Each offers a second model."""
    if name == "qwen":
        models = [{"id": id_, "envKey": "OPENAI_API_KEY", "baseUrl": model.url} for id_ in ("qwen3-vl-plus", "other")]
        command, env = (
            [programs.qwen(), "--acp"],
            programs.qwen_env(site.home, model.url, {"modelProviders": {"openai": models}}),
        )
    else:
        command, env = [programs.opencode(), "acp"], programs.opencode_env(site.home, model.url)
        config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
        config["provider"]["fake"]["models"]["other"] = {}
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    table = {"type": "acp", "command": command, "cwd": site.project, "workspace": None, "sandbox": None}
    home = {key: value for key, value in env.items() if key == "HOME" or key.startswith("XDG_")}
    table["env"] = {key: value for key, value in env.items() if key not in (*home, "PATH")}
    return table | ({} if name == "qwen" else {"approval_mode": "build"}), home


def on_file(tool, name, path_key="file_path", **arguments):
    """A call on a file of the workspace, which the model knows from its briefing."""

    def step(request):
        folder = re.findall(r"/\S+/workspaces/[\w-]+/work\b", request.all_text)[-1]
        return Call(tool, {path_key: f"{folder}/{name}", **arguments})

    return step


def edit(name, old, new):
    return on_file("edit", name, old_string=old, new_string=new)


async def test_a_teams_first_morning(start_bridge, dingtalk, model, tmp_path):
    shop, api = Site(tmp_path / "shop"), Site(tmp_path / "api")
    shop.commit({"cart.py": CART, "test_cart.py": CART_TEST, "NEWS.md": "# News\n"})
    api.commit({"routes.txt": "GET /orders\n"})
    server, (main, home) = shop.add_server(), agent_table("qwen", shop, model)
    agents = {"main": main | {"push_remote": "origin"}, "api": agent_table("qwen", api, model)[0]}
    team = DEFAULTS | {"admins": ["boss"], "agents": ["main", "api"]}
    bridge = await start_bridge({"language": None, "agents": agents, "channels": {"team": team}}, env=home)
    boss, (ann, bob, cat) = dingtalk.dm("boss"), (dingtalk.group(user=name) for name in ("ann", "bob", "cat"))

    # The group is admitted, with its members.
    assert "这个群还不能使用" in await reply_to(ann, "在吗")
    code = re.search(r"/admit (\w{8})", await said(boss))[1]
    assert await reply_to(boss, f"/admit {code} 成员") == "已同意：Team"
    assert "所有同事" in await said(ann)

    # Ann reports a bug.
    screenshots = [picture(seed=1), picture(seed=2)]
    model.script("合计漏掉了第一件商品。")
    await ann.rich_text("购物车合计不对", *screenshots)
    answer = await ann.next_message(SLOW_AGENT)
    seen = [SeenImage.of(each, "image/png") for each in screenshots]
    assert ("漏掉了第一件" in answer.text, model.requests[0].images) == (True, seen)

    # Bob quotes the answer, and has it fixed.
    fix = [
        Call("glob", {"pattern": "*.py"}),
        Call("grep_search", {"pattern": "total"}),
        on_file("read_file", "cart.py"),
        on_file("read_file", "test_cart.py"),
        Shell(RUN_TESTS),
        edit("cart.py", "prices[1:]", "prices"),
        Shell(RUN_TESTS),
        edit("cart.py", "{amount}", "{amount:.2f}"),
        on_file("write_file", "test_empty.py", content="from cart import total\n\nassert total([]) == 0\n"),
        Shell(RUN_TESTS),
        on_file("read_file", "NEWS.md"),
        edit("NEWS.md", "# News\n", "# News\n\nThe total counts every item.\n"),
        Shell("python3 -B test_empty.py"),
        Shell("git status --short"),
        Shell("git diff"),
    ]
    model.script(*fix, "已修复，测试通过。")
    quote = {"msgType": "interactiveCard", "senderId": dingtalk.robot.user_id, "createdAt": int(answer.at * 1000)}
    before, approvals = len(bob.messages), 0
    await bob.text("请修一下", quote=quote)
    while "已修复" not in (text := await said(bob)):
        if "“同意”" in text:
            approvals += 1
            await bob.text("好的")
    typed, received = 1 + approvals, [message.text for message in bob.messages[before:]]
    assert approvals <= 2 and typed + len(received) <= 8, received
    assert "3 个文件" in text
    assert "漏掉了第一件" in model.requests[1].text and model.requests[1].images == seen
    results = [request.tool_results[0] for request in model.requests[2:]]
    assert (len(results), "failures=2" in results[4], "\nOK" in results[9]) == (15, True, True)
    assert re.search(r"merge_requests/new\?source=refs/heads/dingbridge/", await reply_to(bob, "/push"))
    branch = shop.git("branch", "--list", "dingbridge/*", cwd=server)
    assert "sum(prices)" in shop.git("show", f"{branch}:cart.py", cwd=server)
    assert (shop.project / "cart.py").read_text() == CART

    # Cat switches project, and goes back to an older conversation.
    assert "已切换到 api" in await reply_to(cat, "/agent api")
    model.script(on_file("read_file", "routes.txt"), "只有订单接口。", "另一个话题。", "刚才说到订单。")
    assert "只有订单接口" in await reply_to(cat, "有哪些接口？")
    assert "GET /orders" in model.requests[-1].tool_results[0]
    await reply_to(cat, "新会话")
    await reply_to(cat, "怎么部署？")
    listed = await reply_to(cat, "/sessions")
    assert "购物车" not in listed
    await reply_to(cat, "/resume " + re.search(r"(c\d+) .*有哪些接口", listed)[1])
    assert "刚才说到订单" in await reply_to(cat, "继续")
    assert "GET /orders" in model.requests[-1].all_text and "怎么部署" not in model.requests[-1].all_text

    # The operator looks back.
    rows = (await bridge.cli("usage", "--by", "person", "--by", "agent", "--json")).json()
    used = sorted((row["name"], row["agent"], row["turns"], row["pictures"]) for row in rows)
    assert used == [("Ann", "main", 1, 2), ("Bob", "main", 1, 2), ("Cat", "api", 3, 0)]
    assert all(row["input_tokens"] for row in rows)
    async with asyncio.timeout(SLOW_AGENT):
        while "工作区占" not in (await bridge.cli("channel", "status")).stdout:
            pass  # The size is measured in the background.
    assert (await bridge.cli("send", "--group", "Team", "下午好")).code == 0
    assert await said(ann) == "下午好"


@pytest.fixture(params=["qwen", "opencode"])
async def project(request, start_bridge, model, tmp_path):
    """The bridge, and a function that makes the agent's call for writing a file."""
    site = Site(tmp_path)
    site.commit({"a.txt": "a\n", "sub/b.txt": "b\n", ".gitignore": "*.db\n"})
    table, home = agent_table(request.param, site, model)
    bridge = await start_bridge({"agents": {"main": table | {"allow_commands": ["touch *"]}}}, env=home)
    tool, key = ("write_file", "file_path") if request.param == "qwen" else ("write", "filePath")
    return bridge, lambda name: on_file(tool, name, key, content="{}\n")


async def test_what_real_agents_may_do_unasked(project, dingtalk, model):
    (bridge, write), chat = project, dingtalk.dm()
    unasked = [write("new.txt"), write("sub/new.txt"), Shell("touch listed")]
    asked = {
        "ln -s .git inner": Shell("ln -s .git inner"),
        "touch x && touch y": Shell("touch x && touch y"),
        "touch $(echo z)": Shell("touch $(echo z)"),
        "/local.db": write("local.db"),
        "/inner/extra": write("inner/extra"),
        "/.mcp.json": write(".mcp.json"),
        "/sub/HEAD": write("sub/HEAD"),
    }
    model.script(*unasked, *asked.values(), Shell("touch x && touch y"), "finished")
    await chat.text("go")
    for shown in asked:
        assert shown in await said(chat)
        await chat.text("yes")
    assert (await said(chat)).startswith("finished")
    (folder,) = bridge.state_dir.glob("workspaces/*/work")
    assert all((folder / name).exists() for name in ("new.txt", "sub/new.txt", "listed", "y", "local.db"))
    await reply_to(chat, "/undo")
    assert not (folder / "new.txt").exists()

    await reply_to(chat, "/plan")
    model.script(write("planned.txt"))
    asks = len(bridge.events("approval.requested"))
    await reply_to(chat, "now only plan")
    assert not (folder / "planned.txt").exists() and len(bridge.events("approval.requested")) == asks


@pytest.mark.parametrize("project", ["opencode"], indirect=True)
async def test_an_approved_command_is_asked_about_again_in_another_folder(project, dingtalk, model):
    (bridge, _), chat = project, dingtalk.dm()
    here = {"command": "echo x >> made", "description": "append"}
    model.script(Call("bash", here), Call("bash", here), *[Call("bash", here | {"workdir": "sub"})] * 3, "finished")
    await chat.text("go")
    await said(chat)
    await chat.text("yes")
    assert "# workdir: sub" in await said(chat)
    await chat.text("yes")
    assert (await said(chat)).startswith("finished")
    (folder,) = bridge.state_dir.glob("workspaces/*/work")
    assert [(folder / name).read_text() for name in ("made", "sub/made")] == ["x\n" * 2, "x\n" * 3]


async def test_a_chosen_model_outlives_a_restart_and_reaches_no_other_conversation(project, dingtalk, model):
    (bridge, _), chat = project, dingtalk.dm()

    async def model_used():
        await reply_to(chat, "hello")
        return model.requests[-1].model

    usual = await model_used()
    number = re.search(r"(\d+)\. \S*other", await reply_to(chat, "/model"))[1]
    await reply_to(chat, f"/model {number}")
    assert await model_used() == "other" != usual
    await reply_to(chat, "/new")
    assert await model_used() == usual
    await reply_to(chat, "/resume c1")
    await bridge.restart()
    assert await model_used() == "other"
    await reply_to(chat, "/resume c2")
    assert await model_used() == usual
    await reply_to(chat, "/new")
    assert await model_used() == usual
