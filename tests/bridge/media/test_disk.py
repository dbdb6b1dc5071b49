from bridge.media.disk import sync_what_can_be


def test_a_file_that_is_gone_does_not_keep_the_others_from_being_durable(tmp_path):
    paths = [tmp_path / "a", tmp_path / "deleted/b", tmp_path / "c"]
    for path in paths[::2]:
        path.write_bytes(b"data")
    assert sync_what_can_be(paths) == {*paths[::2]}
