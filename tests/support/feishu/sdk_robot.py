"""A robot made only of Feishu's official SDK. It exercises each API that the simulator serves."""

import hashlib
import io
import json
import sys

import lark_oapi as lark
from lark_oapi.api.contact.v3 import GetUserRequest
from lark_oapi.api.im import v1
from lark_oapi.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse

url, app_id, app_secret = sys.argv[1:]
client = lark.Client.builder().app_id(app_id).app_secret(app_secret).domain(url).build()
im = client.im.v1


def call(method, kind, body=None, **fields):
    builder = kind.builder()
    for name, value in fields.items():
        builder = getattr(builder, name)(value)
    if body:
        (filled := getattr(v1, f"{kind.__name__}Body")()).__dict__.update(body)
        builder = builder.request_body(filled)
    response = method(builder.build())
    assert response.success(), (kind.__name__, response.code)
    return response


def card(text):
    elements = [{"tag": "markdown", "content": text}]
    return json.dumps({"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}})


def on_message(data):
    message, user = data.event.message, data.event.sender.sender_id.open_id
    lines = [call(client.contact.v3.user.get, GetUserRequest, user_id=user).data.user.name, message.mentions[0].name]
    [quoted] = call(im.message.get, v1.GetMessageRequest, message_id=message.parent_id).data.items
    lines.append(json.loads(quoted.body.content)["text"])
    for element in (each for paragraph in json.loads(message.content)["content"] for each in paragraph):
        if element["tag"] == "img":
            where = {"message_id": message.message_id, "file_key": element["image_key"], "type": "image"}
            picture = call(im.message_resource.get, v1.GetMessageResourceRequest, **where).file.read()
            lines.append(hashlib.sha256(picture).hexdigest())

    here = {"message_id": message.message_id}
    typing = {"reaction_type": {"emoji_type": "Typing"}}
    reaction = call(im.message_reaction.create, v1.CreateMessageReactionRequest, typing, **here).data.reaction_id
    call(im.message_reaction.delete, v1.DeleteMessageReactionRequest, reaction_id=reaction, **here)
    reply = call(im.message.reply, v1.ReplyMessageRequest, {"msg_type": "interactive", "content": card("…")}, **here)
    call(
        im.message.patch, v1.PatchMessageRequest, {"content": card("\n".join(lines))}, message_id=reply.data.message_id
    )

    image = call(im.image.create, v1.CreateImageRequest, {"image_type": "message", "image": io.BytesIO(b"pixels")})
    report = {"file_type": "stream", "file_name": "报告.txt", "file": io.BytesIO(b"figures")}
    file = call(im.file.create, v1.CreateFileRequest, report)
    for kind, key in (("image", image.data.image_key), ("file", file.data.file_key)):
        body = {"receive_id": message.chat_id, "msg_type": kind, "content": json.dumps({f"{kind}_key": key})}
        call(im.message.create, v1.CreateMessageRequest, body, receive_id_type="chat_id")


def on_press(data):
    words = f"{data.event.operator.open_id} chose {data.event.action.value['choice']}"
    return P2CardActionTriggerResponse({"toast": {"type": "info", "content": words}})


handlers = lark.EventDispatcherHandler.builder("", "")
handlers.register_p2_im_message_receive_v1(on_message).register_p2_card_action_trigger(on_press)
lark.ws.Client(app_id, app_secret, event_handler=handlers.build(), domain=url).start()
