from bridge.model import Attachment, Chat, Envelope, Sender

PICTURE = Attachment("image", {})


def test_words_around_a_picture_stay_apart():
    parts = (PICTURE, "dash", "board", PICTURE, PICTURE, "throughput\n", PICTURE, "now", PICTURE)
    assert Envelope("m", Chat("c"), Sender("s"), parts).text == "dashboard throughput\nnow"
