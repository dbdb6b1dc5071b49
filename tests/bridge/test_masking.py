from bridge.masking import Secrets


def test_the_longest_secret_wins_and_short_values_stay():
    assert Secrets(["abcdef", "abcdefgh", "abc"]).mask("abcdefgh abcdef abc") == "****** ****** abc"


def test_a_secret_is_never_shown_in_part_while_it_streams_in():
    secrets, text = Secrets(["s3cret-value"]), "it is s3cret-value."
    assert not any("s3c" in secrets.mask_unfinished(text[:length]) for length in range(len(text) + 1))
    assert secrets.mask_unfinished(text) == "it is ******."
