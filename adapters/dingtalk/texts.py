"""What the adapter itself says to people."""

from bridge.model import Language

_TEXTS = {
    "reaction": ("处理中", "Working"),
    "working": ("正在处理…", "Working…"),
    "waiting": ("等待确认…", "Waiting for a decision…"),
    "see_below": ("回答见下方消息。", "The answer is in the message below."),
    "see_above": ("请先阅读上方消息中的完整内容。", "Read the whole request in the message above first."),
    "answered": ("已完成。", "Done."),
    "failed": ("未能完成，原因见下方消息。", "This did not finish. See the message below."),
    "cancelled": ("已停止。", "Stopped."),
    "interrupted": ("已中断。", "Interrupted."),
    "stopping": ("正在停止…", "Stopping…"),
    "forbidden": ("你无权进行此操作", "You may not do this"),
    "choose": ("请选择", "Choose"),
    "submit": ("提交", "Submit"),
    "ask_approved": ("已同意", "Approved"),
    "ask_denied": ("已拒绝", "Denied"),
    "ask_answered": ("已回答", "Answered"),
    "ask_expired": ("已超时", "Timed out"),
    "ask_cancelled": ("已取消", "Cancelled"),
    "api": ("API 调用量", "API call"),
    "messages": ("Webhook 与 Stream 用量", "Webhook & Stream"),
    "bad_credentials": (
        "钉钉拒绝了通道 {channel} 的凭证，机器人收不到消息。请核对 client_id 和 client_secret 后重新加载。",
        "DingTalk refuses the credentials of channel {channel}, so it gets no messages. "
        "Check client_id and client_secret, then reload.",
    ),
    "allowance_near": (
        "通道 {channel} 本月的钉钉{allowance}已用 {used}/{limit}。卡片和表情已暂停，回答和图片不受影响。",
        "Channel {channel} has used {used} of {limit} of this month's DingTalk {allowance} allowance. "
        "Cards and reactions are off; answers and pictures go on.",
    ),
    "allowance_spent": (
        "钉钉提示本月的{allowance}已用完，通道 {channel} 受到影响。请在开发者后台的“资源管理”中查看或扩容。",
        "DingTalk says that this month's {allowance} allowance is spent, which affects channel {channel}. "
        "See 资源管理 in the developer console.",
    ),
    "cards_need_permission": (
        "通道 {channel} 缺少权限 {scope}，已暂时改用普通消息回答。请在开发者后台开通后发布新版本。",
        "Channel {channel} lacks the permission {scope}, so it answers without cards for now. "
        "Grant it in the developer console and publish a new version.",
    ),
    "cards_failing": (
        "通道 {channel} 的卡片发送失败（{code}），已暂时改用普通消息回答。",
        "Cards fail on channel {channel} ({code}), so it answers without them for now.",
    ),
}


def say(language: Language, key: str, **values: object) -> str:
    return _TEXTS[key][language == "en"].format(**values)
