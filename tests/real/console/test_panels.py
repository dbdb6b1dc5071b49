"""The pages about the bridge as a whole."""

import re
import signal
from datetime import date

import pytest
from playwright.async_api import expect

from tests.support.browsing import PHONE, button, fits_the_window, shares_browser
from tests.support.projects import Site

pytestmark = shares_browser


async def open_tab(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()


async def test_an_open_status_page_follows_an_outage_and_a_restart(page, bridge, dingtalk):
    await dingtalk.dm().text("hello")
    await bridge.wait_log("turn.ended")
    await open_tab(page, "Status")
    heading = page.get_by_role("heading", level=1)
    await expect(heading).to_have_text("All is well")

    dingtalk.switches.offline = True
    dingtalk.drop()
    await expect(heading).to_have_text("Needs attention")
    await expect(page.locator(".connections .down")).to_have_count(2)
    await expect(page.locator(".outage")).to_have_text(re.compile(r"Disconnected since \d\d:\d\d, for [\d.]+ s so far"))

    await bridge.stop()
    await expect(heading).to_have_text("Cannot reach dingbridge")

    dingtalk.switches.offline = False
    await bridge.start()
    await expect(heading).to_have_text("All is well")
    await expect(page.locator(".outage").last).to_have_text(re.compile(r"Disconnected at \d\d:\d\d, for [\d.]+ s"))
    await expect(page.locator("dt:text('Last message') + dd time")).to_have_count(1)


async def test_the_status_page_notices_a_bridge_that_hangs(page, bridge):
    async with page.expect_response("**/status/events"):
        await open_tab(page, "Status")
    bridge.send_signal(signal.SIGSTOP)
    await expect(page.get_by_role("heading", level=1)).to_have_text("Cannot reach dingbridge")
    bridge.send_signal(signal.SIGCONT)
    await expect(page.get_by_role("heading", level=1)).to_have_text("All is well")


@pytest.mark.parametrize("config", [{"language": "zh"}])
async def test_the_chinese_status_page_has_no_english_but_names(page, dingtalk):
    await open_tab(page, "状态")
    dingtalk.switches.offline = True
    dingtalk.drop()
    await expect(page.locator(".connections .down")).to_have_count(2)
    names = {"team", "desk", "main", "dingtalk", "web", "acp", "API", "Webhook", "Stream", "kB", "MB", "GB", "TB"}
    assert set(re.findall("[A-Za-z]+", await page.locator("main").inner_text())) <= names


async def test_usage_is_charted_by_day_and_summed_by_person(page, bridge, dingtalk):
    for user, tokens in (("ann", 1000), ("ann", 2000), ("bob", 500)):
        await dingtalk.dm(user).text(f"<<usage {tokens} 10 0.25>>")
    await bridge.wait_log("turn.ended", 3)

    await open_tab(page, "Usage")
    await expect(page.locator(".chart rect")).to_have_count(30)
    await expect(page.locator(".chart title").last).to_have_text(f"{date.today()}: 3")
    await expect(page.get_by_label("Person").locator("tr").nth(1).locator("td")).to_have_text(
        ["Ann team", "2", "0", "3,020", "0.50 USD"]
    )
    await page.get_by_role("link", name="Tokens").click()
    await page.get_by_role("link", name="7 days").click()
    await expect(page.locator(".chart rect")).to_have_count(7)
    await expect(page.locator(".chart title").last).to_have_text(f"{date.today()}: 3,530")


@pytest.mark.parametrize("config", [{"channels": {"team": {"allow_users": []}}}])
async def test_a_request_for_access_appears_and_is_approved(page, dingtalk):
    await open_tab(page, "Access")
    chat = dingtalk.dm("newcomer")
    await chat.text("hello")
    code = re.search("[A-Z2-9]{8}", (await chat.next_message()).text)[0]
    await expect(page.locator("main")).to_contain_text(code)

    await button(page, "Approve").click()

    await expect(page.get_by_text("Nobody is waiting")).to_be_visible()
    await chat.next_message()
    await chat.text("<<say welcome>>")
    assert (await chat.next_message()).text == "welcome"


async def test_a_schedule_is_listed_and_cancelled(page, dingtalk):
    await open_tab(page, "Schedules")
    chat = dingtalk.dm("ann")
    await chat.text("/schedule every weekday 9:00 summarise <b>yesterday</b>")
    await chat.next_message()
    await expect(page.locator("main .words")).to_have_text("summarise <b>yesterday</b>")

    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Cancel schedule").click()

    await expect(page.get_by_text("No schedules.")).to_be_visible()
    assert "cancelled" in (await chat.next_message()).text.lower()


class TestWithPrivateWorkspaces:
    @pytest.fixture
    def config(self, tmp_path):
        site = Site(tmp_path)
        site.commit({"notes.txt": "old line\n"})
        return {"agents": {"main": {"workspace": "private", "cwd": site.project}}}

    async def test_a_workspace_shows_its_diff_as_text_with_secrets_masked(self, page, bridge, dingtalk):
        secret, chat = dingtalk.robot.client_secret, dingtalk.dm("ann")
        await chat.text(f"<<tool edit>><<write notes.txt <i>new</i> {secret} line>>")
        await bridge.wait_log("turn.ended")

        await open_tab(page, "Workspaces")
        await expect(page.locator(".row")).to_contain_text("Not pushed")
        await page.locator(".row").click()

        await expect(page.locator(".patch .removed").last).to_have_text("-old line")
        await expect(page.locator(".patch .added").last).to_contain_text("+<i>new</i>")
        patch = await (await page.request.get(f"{page.url}/patch")).text()
        assert "-old line" in patch
        assert secret not in patch + await page.content()


@pytest.mark.parametrize("config", [{"language": "en"}, {"language": "zh"}])
async def test_no_page_is_wider_than_a_phone(page, bridge, console):
    await console.ask(await console.open(), "wide" * 100)
    await page.set_viewport_size(PHONE)
    tabs = await page.locator("nav a").evaluate_all("all => all.map((a) => a.href)")
    for address in (*tabs, f"{bridge.http_url}/?q=wide", f"{bridge.http_url}/conversations/c1"):
        assert (await page.goto(address)).ok
        assert await fits_the_window(page), address
