"""A robot written with DingTalk's official SDK. It runs as a process, since the SDK blocks and ignores cancellation."""

import hashlib
import os
import sys

import dingtalk_stream
import requests


def allow_only_loopback(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[1][0] if event in ("socket.connect", "socket.sendto") else arguments[0]
        if host != "127.0.0.1":
            print(f"the SDK tried to reach {host}", file=sys.stderr, flush=True)
            os._exit(1)


class Client(dingtalk_stream.DingTalkStreamClient):
    def get_host_ip(self):
        """The SDK's own way points a socket at a public address."""
        return "127.0.0.1"


class Describer(dingtalk_stream.ChatbotHandler):
    async def process(self, callback):
        message = dingtalk_stream.ChatbotMessage.from_dict(callback.data)
        pictures = [requests.get(self.get_image_download_url(code)).content for code in message.get_image_list()]
        lines = [*message.get_text_list(), *(hashlib.sha256(picture).hexdigest() for picture in pictures)]
        self.reply_markdown("Seen", "\n".join(lines), message)
        self.ai_markdown_card_start(message).ai_finish("A card too")
        return dingtalk_stream.AckMessage.STATUS_OK, "OK"


if __name__ == "__main__":
    sys.addaudithook(allow_only_loopback)
    client = Client(dingtalk_stream.Credential(*sys.argv[1:]))
    client.register_callback_handler(dingtalk_stream.ChatbotMessage.TOPIC, Describer())
    client.start_forever()
