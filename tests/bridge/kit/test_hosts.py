from bridge.kit.hosts import is_public


def test_public_addresses_are_told_from_the_rest():
    assert all(map(is_public, ["47.1.2.3", "2400:3200::1", "::ffff:47.1.2.3", "64:ff9b::2f01:203"]))
    private = "127.0.0.1 10.1.2.3 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fd00::1 fe80::1 fec0::1 ::ffff:10.0.0.1"
    assert not any(map(is_public, [*private.split(), "64:ff9b::a00:1", "2002:a00:1::"]))
