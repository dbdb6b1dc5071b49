import os
import subprocess

import pytest

from bridge.media.workspace import PlainFolder, copy_to_workspace, remove_copies, take_from_workspace
from bridge.model import AttachmentError, Problem
from tests.support.pictures import picture


def write(path, data=b"data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def copied(workspace, original, conversation="c1"):
    return copy_to_workspace(PlainFolder(workspace), conversation, [original])[original]


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "ws").mkdir()
    return tmp_path / "ws"


@pytest.fixture
def original(tmp_path):
    return write(tmp_path / "state/季度 plan.pdf", b"original" * 50_000)


@pytest.fixture
def outside(tmp_path):
    """A file beyond the workspace, which must come out of every test alone and unchanged."""
    file = write(tmp_path / "outside/c1/private.txt", b"private")
    yield file
    assert sorted((tmp_path / "outside").rglob("*")) == [file.parent, file]
    assert file.read_bytes() == b"private"


@pytest.fixture
def take(workspace, tmp_path):
    def take(requested, max_bytes=1000):
        try:
            return take_from_workspace(PlainFolder(workspace), "c1", str(requested), tmp_path / "outbox/c1", max_bytes)
        except AttachmentError as error:
            assert not list(tmp_path.glob("outbox/c1/*"))
            return error.problem

    return take


def test_the_copy_is_independent_and_invisible_to_git(workspace, original):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    copy = copied(workspace, original)
    assert copy == workspace / ".dingbridge/c1/季度 plan.pdf"
    assert copy.read_bytes() == original.read_bytes()
    assert not copy.samefile(original)
    assert subprocess.check_output(["git", "-C", workspace, "status", "--porcelain"]) == b""


def test_another_account_can_read_the_copy_under_a_strict_umask(workspace, original):
    previous = os.umask(0o077)
    try:
        copy = copied(workspace, original)
    finally:
        os.umask(previous)
    assert [path.stat().st_mode & 0o777 for path in (copy, *copy.parents[:2])] == [0o644, 0o755, 0o755]


def test_an_intact_copy_is_kept_and_an_edited_one_replaced(workspace, original):
    copy = copied(workspace, original)
    before = copy.stat()
    assert copied(workspace, original).stat().st_ino == before.st_ino
    copy.write_bytes(original.read_bytes()[:-1] + b"!")
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert copied(workspace, original).read_bytes() == original.read_bytes()


@pytest.mark.parametrize(
    ("planted", "up"), [("", 2), ("c1", 1), (".gitignore", 0), ("c1/季度 plan.pdf", 0)], ids=lambda value: ascii(value)
)
def test_nothing_is_written_or_removed_through_a_symlink(workspace, original, outside, planted, up):
    link = workspace / ".dingbridge" / planted
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to([outside, *outside.parents][up])
    remove_copies(PlainFolder(workspace), "c1")
    if not link.is_symlink():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to([outside, *outside.parents][up])
    copy = copied(workspace, original)
    assert copy.resolve() == copy
    assert copy.read_bytes() == original.read_bytes()


@pytest.mark.parametrize("plant", [lambda path, _: os.mkfifo(path), lambda path, outside: path.hardlink_to(outside)])
def test_whatever_has_the_copys_name_is_replaced(workspace, original, outside, plant):
    (workspace / ".dingbridge/c1").mkdir(parents=True)
    plant(workspace / ".dingbridge/c1" / original.name, outside)
    assert copied(workspace, original).read_bytes() == original.read_bytes()


def test_a_file_that_cannot_be_copied_does_not_stop_the_next(workspace, original):
    assert list(copy_to_workspace(PlainFolder(workspace), "c1", [original.with_name("gone"), original])) == [original]


def test_a_missing_workspace_gets_no_copy_and_is_not_created(tmp_path, original):
    assert copy_to_workspace(PlainFolder(tmp_path / "missing"), "c1", [original]) == {}
    remove_copies(PlainFolder(tmp_path / "missing"), "c1")
    assert not (tmp_path / "missing").exists()


def test_removal_takes_one_conversation(workspace, original):
    first, second = (copied(workspace, original, conversation) for conversation in ("c1", "c10"))
    remove_copies(PlainFolder(workspace), "c1")
    assert (first.parent.exists(), second.exists()) == (False, True)


@pytest.mark.parametrize(
    "path", ["out/报告.txt", ".dingbridge/c1/a.txt", "talk.key", ".github/ci.yml", "environment.md"]
)
@pytest.mark.parametrize("absolute", [True, False])
def test_a_file_is_snapshotted_under_its_own_name(workspace, take, tmp_path, path, absolute):
    file = write(workspace / path)
    taken = take(file if absolute else path)
    file.write_bytes(b"changed")
    assert (taken.name, taken.is_picture, taken.path.read_bytes()) == (file.name, False, b"data")
    assert taken.path.parent == tmp_path / "outbox/c1"


@pytest.mark.parametrize(
    ("name", "data", "is_picture"), [("chart", picture(), True), ("a.png", b"<html>", False)], ids=["png", "html"]
)
def test_a_picture_is_known_by_its_bytes(workspace, take, name, data, is_picture):
    assert take(write(workspace / name, data)).is_picture is is_picture


def test_symlinks_that_stay_inside_are_followed(workspace, tmp_path):
    (workspace / "latest.txt").symlink_to(write(workspace / "v2.txt"))
    (tmp_path / "alias").symlink_to(workspace)
    taken = take_from_workspace(
        PlainFolder(tmp_path / "alias"), "c1", str(tmp_path / "alias/latest.txt"), tmp_path / "outbox", 10
    )
    assert (taken.name, taken.path.read_bytes()) == ("latest.txt", b"data")


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        "app/.ENV.local",
        "prod.env",
        ".git/config",
        ".ssh/config",
        "keys/id_ed25519",
        ".npmrc",
        ".qwen/settings.json",
        ".dingbridge/c10/a.png",
        ".dingbridge/c1/../c2/a.png",
        "sub/.dingbridge/c1/a.png",
    ],
)
def test_credentials_and_other_conversations_are_refused_under_any_name(workspace, take, path):
    (workspace / "notes.txt").symlink_to(write((workspace / path).resolve()))
    assert take(path) == take("notes.txt") == Problem.NOT_ALLOWED


def test_a_private_key_is_refused_by_its_content(workspace, take):
    assert take(write(workspace / "a.pem", b"-----BEGIN EC PRIVATE " + b"KEY-----\nMHcCAQ")) == Problem.NOT_ALLOWED


def test_only_regular_files_that_lie_inside_are_taken(workspace, take, outside):
    (workspace / "soft").symlink_to(outside)
    (workspace / "folder").symlink_to(outside.parent)
    (workspace / "hard").hardlink_to(outside)
    (workspace / "loop").symlink_to("loop")
    (workspace / "sub").mkdir()
    os.mkfifo(workspace / "fifo")
    sibling = write(workspace.with_name("ws2") / "a.txt")
    for path in (outside, sibling, "../missing", "soft", "folder/private.txt", ""):
        assert take(path) == Problem.OUTSIDE_WORKSPACE, path
    for path in ("hard", "loop", "fifo", "sub"):
        assert take(path) == Problem.NOT_ALLOWED, path


def test_a_folder_swapped_for_a_symlink_after_the_check_is_refused(workspace, take, outside, monkeypatch):
    file, realpath = write(workspace / "out/private.txt"), os.path.realpath

    def then_swap(path, **options):
        real = realpath(path, **options)
        if real == str(file):
            file.parent.rename(workspace / "old")
            file.parent.symlink_to(outside.parent)
        return real

    monkeypatch.setattr(os.path, "realpath", then_swap)
    assert take(file) in (Problem.NOT_ALLOWED, Problem.NOT_FOUND)


@pytest.mark.parametrize("path", ["missing.txt", "a/b.txt", "a\0b", "\ud800", "x" * 300], ids=len)
def test_what_does_not_exist_is_not_found(take, path):
    assert take(path) == Problem.NOT_FOUND


def test_the_size_limit_is_exact(workspace, take):
    file = write(workspace / "a.bin", bytes(1000))
    assert take(file, 999) == Problem.TOO_LARGE
    assert take(file, 1000).path.stat().st_size == 1000


def test_an_outbox_that_cannot_be_written_is_reported(workspace, take, tmp_path):
    write(tmp_path / "outbox")
    assert take(write(workspace / "a.txt")) == Problem.DISK_FULL
