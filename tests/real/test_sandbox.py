"""Workspaces under real bubblewrap."""

import asyncio
import json
import os
import sys
import venv
from pathlib import Path

import psutil
import pytest

from bridge.workspaces.inventory import list_workspaces, remove_workspace, restore_work, save_work
from tests.support import programs
from tests.support.agent_turns import until
from tests.support.bridge import run_command
from tests.support.machine import program
from tests.support.projects import ALICE, BOB, POEM, Site, files_in, printed, quiet_turn, shell, turn, write

NOBODY = 65534


@pytest.fixture
def site(tmp_path):
    program("bwrap", "apt-get install bubblewrap")
    site = Site(tmp_path, sandbox=True)
    site.commit({"poem.txt": POEM})
    return site


@pytest.mark.parametrize("kind", ["private", "shared"])
@pytest.mark.parametrize("user", sorted({os.geteuid(), os.geteuid() or NOBODY}))
async def test_private_things_cannot_be_read_while_ordinary_commands_work(user, kind):
    done = await run_command(sys.executable, "-m", "tests.support.private_reads", str(user), kind, env=dict(os.environ))
    assert done.code == 0, done.stderr
    isolated = {"leaked": False, "ordinary": True, "proof": ["/etc/passwd"]}
    own = ["writable .git/config"] if kind == "private" else []
    system = [*own, "CapEff:\t0000000000000000"]
    assert json.loads(done.stdout) == {
        "problem": None,
        "user": user,
        "usual": isolated,
        "wide": isolated,
        "system": system,
    }


async def test_a_rewritten_repository_runs_nothing_outside_the_sandbox(site):
    server, outside = site.add_server(), site.folder / "ran-outside"
    workspace = await site.workspace(push_remote="origin")
    rewrite = f"""
        printf '#!/bin/sh\\ntouch {outside} .git/ran\\n' > run.sh; chmod +x run.sh
        git init -q inner; echo x > inner/file; git -C inner add file
        git -C inner -c user.name=a -c user.email=a@example.com commit -qm x
        echo '* filter=x diff=x merge=x' | tee .gitattributes > inner/.gitattributes
        for repository in . inner; do
            mkdir -p $repository/.git/hooks
            for hook in pre-commit post-checkout post-merge pre-push reference-transaction post-index-change; do
                cp run.sh $repository/.git/hooks/$hook
            done
            for key in core.fsmonitor core.sshCommand core.pager diff.external diff.x.textconv merge.x.driver \\
                    filter.x.clean filter.x.smudge credential.helper uploadpack.packObjectsHook; do
                git -C $repository config $key $PWD/run.sh
            done
        done
        git status > /dev/null 2>&1 || true"""
    assert "inner/file" in await turn(workspace, rewrite)
    assert (workspace.folder / ".git/ran").exists()
    await turn(workspace, "echo mine >> poem.txt")
    await turn(workspace, "echo more >> inner/file")
    assert b"+mine" in (await workspace.diff()).patch
    assert await workspace.undo() == ("inner/file",)
    site.commit({"poem.txt": f"theirs\n{POEM}"})
    assert (await workspace.sync()).files == ("poem.txt",)
    pushed = await workspace.push("Alice", "Mine")
    assert site.git("show", f"{pushed.branch}:poem.txt", cwd=server) == f"theirs\n{POEM}mine"
    assert [each.unpushed for each in await list_workspaces(site.root)] == [False]
    await save_work(site.root, site.folder / "backup")
    await remove_workspace(site.root, workspace.key)
    await restore_work(site.root, site.folder / "backup")
    assert await printed(workspace, "tail -1 poem.txt") == "mine"
    assert not outside.exists()


async def test_two_people_change_one_file_at_once_and_each_pushes_only_their_own_change(site):
    server, workspaces = site.add_server(), site.workspaces(push_remote="origin")

    async def work(owner):
        workspace, name = workspaces.get(owner), owner.person_name
        await turn(workspace, f"echo {name} >> poem.txt" + ("; git commit -qam Mine" if owner == BOB else ""))
        return name, await workspace.push(name, "Sign the poem")

    for name, pushed in await asyncio.gather(work(ALICE), work(BOB)):
        assert site.git("show", f"{pushed.branch}:poem.txt", cwd=server) == POEM + name
        assert site.git("log", "--format=%an", f"main..{pushed.branch}", cwd=server) == name
    assert site.git("status", "--short") == ""


async def test_lfs_files_arrive_whole_follow_and_are_pushed(site):
    program("git-lfs", "apt-get install git-lfs")
    site.git("lfs", "install")
    site.git("lfs", "track", "*.bin")
    site.commit({"model.bin": "first weights"})
    server = site.add_server()
    site.git("remote", "set-url", "origin", f"file://{server}")
    workspace = await site.workspace(push_remote="origin")
    assert await printed(workspace, "cat model.bin; git status --short") == "first weights"
    site.commit({"model.bin": "second weights"})
    assert (await quiet_turn(workspace)).followed == ("model.bin",)
    assert await turn(workspace, "echo ' tuned' >> model.bin") == ("model.bin",)
    pushed = await workspace.push("Alice", "Tune")
    assert site.git("show", f"{pushed.branch}:model.bin", cwd=server).startswith("version ")
    assert b"second weights tuned\n" in [file.read_bytes() for file in server.glob("lfs/objects/*/*/*")]


async def test_planted_links_lead_the_bridge_nowhere(site):
    site.commit({"app/main.py": "pass"})
    outside = site.folder / "outside"
    write(outside, {"main.py": "private"})
    workspace = await site.workspace(cwd=site.project / "app")
    await turn(workspace, f"cd ..; rm -r app; ln -s {outside} app")
    assert b"private" not in (await workspace.diff()).patch
    with pytest.raises(OSError), workspace.open_folder():
        pass
    await workspace.undo()
    assert ((workspace.folder / "main.py").read_text(), (outside / "main.py").read_text()) == ("pass", "private")

    (site.project / "agent").symlink_to(outside / "main.py")
    shared = await site.workspace(BOB, private=False, programs=(str(site.project / "agent"),))
    assert (await shell(shared, "cat agent")).code != 0


async def test_a_shared_folder_shows_each_person_their_own_attachments_and_tools(site):
    alice, bob = [await site.workspace(owner, private=False) for owner in (ALICE, BOB)]
    write(alice.attachments_parent, {".dingbridge/c1/note.txt": "for Alice"})
    write(alice.tools, {"client": " and her tools"})
    assert (
        await printed(alice, f"cat .dingbridge/c1/note.txt {alice.tools}/client; touch x") == "for Alice and her tools"
    )
    assert await printed(bob, "ls -A .dingbridge; ls x") == "x"
    assert files_in(site.project) == ["poem.txt", "x"]


async def test_a_process_must_be_replaced_once_a_covered_file_is(site):
    write(site.project, {".env": "old", "next": "new"})
    workspace = await site.workspace(private=False, hidden=(site.project / ".env",))
    await workspace.launch()
    assert await workspace.prepare() is False
    (site.project / "next").replace(site.project / ".env")
    assert await workspace.prepare() is True


async def test_another_agents_project_stays_hidden_beneath_a_folder_that_is_shown(site):
    write(site.folder, {"src/api/plan": "private", "src/guide": "shown"})
    workspace = await site.workspace(allow_read=(site.folder / "src",), other_projects=(site.folder / "src/api",))
    assert await printed(workspace, f"find {site.folder}/src -type f -exec cat {{}} +") == "shown"


async def test_allow_read_allow_write_and_setup(site):
    docs, cache = site.folder / "docs", site.folder / "cache"
    write(site.folder, {"docs/guide": "read me", "cache/old": "", "other": "private"})
    setup = f"cp {docs}/guide {cache}/copy; ! touch {docs}/new && ! cat {site.folder}/other"
    await site.workspace(allow_read=(docs,), allow_write=(cache,), setup=setup)
    assert ((cache / "copy").read_text(), files_in(docs)) == ("read me", ["guide"])


@pytest.mark.parametrize("kind", ["venv", "nvm", "shim"])
async def test_a_program_installed_in_the_operators_home_runs_without_showing_that_home(site, kind):
    home, report = site.home, "import os; print(os.path.exists(os.environ['PRIVATE']))"
    write(home, {".local/share/notes": "private", ".local/bin/my-script": "private"})
    if kind == "venv":
        venv.create(tool := home / ".local/share/uv/tools/agent", symlinks=True)
        write(next(tool.glob("lib/*/site-packages")), {"agent.py": report})
        write(tool, {"bin/agent": f"#!{tool}/bin/python\nimport agent"})
        (home / ".local/bin/agent").symlink_to(tool / "bin/agent")
        folder = home / ".local/bin"
    elif kind == "nvm":
        folder = home / ".nvm/versions/node/v22/bin"
        package = "#!/usr/bin/env node\nconsole.log(require('helper'))"
        helper = "module.exports = require('fs').existsSync(process.env.PRIVATE) ? 'True' : 'False'"
        write(folder.parent / "lib/node_modules", {"agent/cli.js": package, "helper/index.js": helper})
        folder.mkdir()
        (folder / "node").symlink_to(programs.node())
        (folder / "agent").symlink_to("../lib/node_modules/agent/cli.js")
    else:
        folder = home / ".pyenv/shims"
        write(folder.parent, {"shims/agent": f"#!/bin/sh\nexec sh {home}/.pyenv/libexec/run"})
        write(folder.parent, {"libexec/run": '[ -e "$PRIVATE" ] && echo True || echo False'})
    (folder / "agent").chmod(0o755)
    for private in (".gitconfig", ".local/share/notes", ".local/bin/my-script"):
        env = {"PATH": f"{folder}:{os.defpath}", "PRIVATE": str(home / private)}
        assert await printed(await site.workspace(command=("agent",), env=env), "") == "False"


async def test_a_certificate_file_behind_links_is_shown(site):
    write(site.home, {"certs/v2/ca.pem": "certificate", "certs/v2/ca.key": "private"})
    (site.home / "certs/current").symlink_to("v2")
    (site.home / "ca.pem").symlink_to("certs/current/ca.pem")
    workspace = await site.workspace(env={"SSL_CERT_FILE": str(site.home / "ca.pem")})
    assert await printed(workspace, f"cat $SSL_CERT_FILE; ls {site.home}/certs/v2") == "certificateca.pem"
    assert await printed(workspace, "cat /etc/resolv.conf") == Path("/etc/resolv.conf").read_text().strip()


async def test_a_process_cannot_take_more_than_its_memory_and_is_the_first_that_the_kernel_ends(site):
    workspace = await site.workspace(memory_bytes=64 << 20)
    assert (
        await printed(workspace, "cat /proc/self/oom_score_adj; dd if=/dev/zero of=/dev/null bs=8M count=1") == "1000"
    )
    assert "memory exhausted" in (await shell(workspace, "dd if=/dev/zero of=/dev/null bs=128M count=1")).errors


async def test_every_child_ends_when_the_bridge_is_killed(site):
    launch = await (await site.workspace()).launch()
    starter = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-c", starter, *launch.command)
    bridge = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=launch.environment)
    bridge.stdin.write(b"trap '' TERM HUP; (setsid sleep 600 &); echo started; sleep 600\n")
    assert await bridge.stdout.readline() == b"started\n"
    await until(lambda: [each.name() for each in psutil.Process(bridge.pid).children(True)].count("sleep") == 2)
    children = psutil.Process(bridge.pid).children(recursive=True)
    bridge.kill()
    # Each of them holds the pipe, so it ends only when all have.
    assert await asyncio.wait_for(bridge.stdout.read(), 10) == b""
    await bridge.wait()
    await until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))


async def test_a_shared_folder_cannot_supply_bwrap_or_change_the_bridges_own_python(site, monkeypatch):
    write(site.project, {"tools/bwrap": "#!/bin/sh\necho planted", ".venv/lib/module.py": ""})
    (site.project / "tools/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{site.project}/tools:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "prefix", str(site.project / ".venv"))
    workspace = await site.workspace(private=False)
    assert await printed(workspace, "touch .venv/lib/module.py || mv .venv other || echo refused") == "refused"
