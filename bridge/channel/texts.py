"""What the core says to people and to models, in Chinese and in English."""

from bridge.model import Language, Problem

_PROBLEMS: dict[Problem, tuple[str, str]] = {
    Problem.EXPIRED: ("下载码已过期", "its download code has expired"),
    Problem.NOT_PROVIDED: ("聊天平台没有提供内容", "the chat platform did not provide it"),
    Problem.UNREACHABLE: ("下载失败", "the download failed"),
    Problem.STALLED: ("下载超时", "the download timed out"),
    Problem.UNTRUSTED_HOST: ("下载地址不可信", "its download address is not trusted"),
    Problem.NO_PERMISSION: ("机器人没有下载权限", "the robot may not download it"),
    Problem.ALLOWANCE_SPENT: ("本月的接口额度已用完", "this month's API allowance is spent"),
    Problem.TOO_LARGE: ("文件太大", "it is too large"),
    Problem.TOO_MANY: ("数量超过上限", "there are too many at once"),
    Problem.TOO_MANY_PIXELS: ("像素太多", "it has too many pixels"),
    Problem.NOT_A_PICTURE: ("不是可识别的图片", "it is not a picture that can be read"),
    Problem.DAMAGED: ("文件不完整或已损坏", "it is incomplete or damaged"),
    Problem.DISK_FULL: ("服务器无法保存，磁盘可能已满", "the server could not save it; its disk may be full"),
    Problem.NOT_FOUND: ("文件不存在", "there is no such file"),
    Problem.NOT_ALLOWED: ("这个文件不允许发送", "that file may not be sent"),
    Problem.NOT_SHARED: ("无法与智能体交换文件", "files cannot be exchanged with this agent"),
}

_TEXTS: dict[str, tuple[str, str]] = {
    # The prompt
    "marker.image": ("[图片 {number}]", "[Image {number}]"),
    "marker.file": ("[文件 {number}]", "[File {number}]"),
    "marker.audio": ("[语音 {number}]", "[Audio {number}]"),
    "marker.video": ("[视频 {number}]", "[Video {number}]"),
    "prompt.missing": ("未能获取：{reason}", "Not available: {reason}"),
    "prompt.quote": ("[引用的消息{label}]", "[Quoted message{label}]"),
    "prompt.own_reply": ("[引用了你之前的回复{label}]", "[Quoted from your earlier reply{label}]"),
    "prompt.record": ("[转发的聊天记录{label}]", "[Forwarded chat history{label}]"),
    "prompt.entry": ("[来自{label}]", "[From{label}]"),
    "prompt.unavailable": ("（内容无法获取）", "(content unavailable)"),
    "prompt.instructions": (
        "[管理员的说明]\n{text}\n[说明结束]",
        "[Operator's instructions]\n{text}\n[End of instructions]",
    ),
    "prompt.guard": ("用户消息：", "User message: "),
    "prompt.no_vision": (
        "（图片没有直接附上，请按下面的地址用工具读取。）",
        "(The pictures are not attached. Use your tools to read them at the addresses below.)",
    ),
    "prompt.earlier": (
        "（{markers} 是之前发过的图片，再次附上供参考，不属于这条消息。）",
        "({markers}: sent earlier and attached again for reference; not part of this message.)",
    ),
    "prompt.older": ("（{markers} 是之前发过的图片，只给出地址。）", "({markers}: sent earlier; address only.)"),
    # Messages that start no turn
    "declined.unsupported": (
        "暂时读不了这种消息。可以发文字、图片、文件或语音。",
        "I cannot read this kind of message. Send text, pictures, files or voice.",
    ),
    "declined.withheld": (
        "本月的消息额度已用完，我收不到这条消息的内容。请联系管理员。",
        "This month's message allowance is spent, so I did not get what you wrote. Tell an admin.",
    ),
    "declined.empty": ("我在。请直接说要做什么，或发送 /help。", "I am here. Tell me what you need, or send /help."),
    "declined.queue_full": (
        "排队的消息太多，这条没有处理。请等前面的完成后再发。",
        "Too many messages are waiting, so this one was not taken. Send it again when they are done.",
    ),
    "declined.daily_limit": (
        "你今天的消息数已达上限，这条没有处理。请明天再试。",
        "You have reached today's message limit, so this one was not taken. Try again tomorrow.",
    ),
    "not_recorded": (
        "服务器无法保存这条消息（磁盘可能已满），所以还没有处理。请联系管理员，恢复后如果仍无回复，请再发一次。",
        "The server could not save this message (its disk may be full), so it has not been handled. "
        "Tell an admin, and send it again if no answer comes once that is fixed.",
    ),
    "pairing.user": (
        "你还不能使用这个机器人。请把配对码 {code} 交给管理员，1 小时内有效。",
        "You cannot use this bot yet. Give an admin the pairing code {code}; it is valid for an hour.",
    ),
    "pairing.group": (
        "这个群还不能使用本机器人。请把配对码 {code} 交给管理员，1 小时内有效。",
        "This group cannot use this bot yet. Give an admin the pairing code {code}; it is valid for an hour.",
    ),
    # During a turn
    "missing": (
        "以下内容没能交给智能体：\n{items}\n可以重新发送。",
        "These did not reach the agent:\n{items}\nYou can send them again.",
    ),
    "missing.excerpt": (
        "引用或转发的内容无法获取，请直接粘贴文字。",
        "The quoted or forwarded content is unavailable; paste it instead.",
    ),
    "waiting": (
        "智能体正忙，你的消息已排队。",
        "The agent is busy. Your message is in the queue.",
    ),
    "session.lost": (
        "之前的会话无法恢复，智能体不记得先前的内容了。",
        "The earlier session could not be resumed, so the agent starts afresh.",
    ),
    "session.heavy": (
        "这个会话里的图片已经很多，之后的图片会压缩得更小。换话题时建议发送 /new。",
        "This conversation holds many pictures, so new ones are made smaller. Send /new when you change topic.",
    ),
    # How a turn ends
    "reference": ("{text}（编号 {reference}）", "{text} (ref. {reference})"),
    "merged": ("（合并回答 {count} 条消息）", "(Answering {count} messages together)"),
    "end.empty": (
        "智能体没有给出回答。可以换个说法，或发送 /retry。",
        "The agent gave no answer. Rephrase, or send /retry.",
    ),
    "end.denied": (
        "操作未获同意，智能体已停下。请告诉它接下来怎么做。",
        "The action was denied and the agent stopped. Tell it what to do next.",
    ),
    "end.refusal": ("智能体拒绝了这个请求。可以换个说法。", "The agent declined this request. Try rephrasing it."),
    "end.cut_short": (
        "回答达到长度或步数上限，没有写完。可以让它继续。",
        "The answer hit a length or step limit. Ask the agent to go on.",
    ),
    "end.stopped": ("已停止。发送 /retry 可以重来。", "Stopped. Send /retry to run it again."),
    "end.steered": ("已停下，改为处理你的新消息。", "Stopped, to take your new message."),
    "end.reset": (
        "已开始新会话，之前未完成的消息不再处理。",
        "A new conversation began, so what was unfinished was dropped.",
    ),
    "end.revoked": (
        "你的使用权限已被取消，排队中的消息不再处理。",
        "Your access was withdrawn, so what was waiting was dropped.",
    ),
    "end.timeout": (
        "智能体太久没有动静，已中止。发送 /retry 重试。",
        "The agent was silent for too long and was stopped. Send /retry.",
    ),
    "end.unavailable": (
        "智能体暂时无法使用。请稍后发送 /retry，或联系管理员。",
        "The agent is not available. Send /retry later, or tell an admin.",
    ),
    "end.login": (
        "智能体需要登录。请联系管理员，之后发送 /retry。",
        "The agent needs to log in. Tell an admin, then send /retry.",
    ),
    "end.upload": (
        "图片没能上传给智能体，这条消息没有发出。发送 /retry 重试。",
        "A picture could not be uploaded to the agent, so nothing was sent. Send /retry.",
    ),
    "end.crashed": (
        "智能体中途退出，任务可能只做了一部分。发送 /retry 重试。",
        "The agent exited midway, and may have done part of the work. Send /retry.",
    ),
    "end.rejected": (
        "智能体或模型出错了。发送 /retry 重试，或用 /new 开始新会话。",
        "The agent or its model reported an error. Send /retry, or /new to start afresh.",
    ),
    "end.lost": (
        "处理被中断，任务可能只做了一部分，不会自动重做。需要的话请发送 /retry。",
        "This was interrupted and may be partly done, so it was not run again. Send /retry if you want that.",
    ),
    "end.nothing_usable": (
        "没有可用的内容：\n{items}\n请重新发送，或发送 /retry。",
        "Nothing usable arrived:\n{items}\nSend it again, or send /retry.",
    ),
    "end.disk": (
        "服务器无法写入（磁盘可能已满），这条消息没有处理。请联系管理员，之后发送 /retry。",
        "The server cannot write (its disk may be full), so this was not run. Tell an admin, then send /retry.",
    ),
    "end.internal": (
        "出现内部错误。发送 /retry 重试，或联系管理员。",
        "Something went wrong on our side. Send /retry, or tell an admin.",
    ),
    "answer.as_file": ("……回答较长，全文见文件。", "… The answer is long; all of it is in the file."),
    "answer.file_failed": ("文件 {name} 没能发送：{reason}。", "The file {name} was not sent: {reason}."),
    "undeliverable.text": (
        "有一段回答被聊天平台拒绝，没能发出。可以让智能体换个写法。",
        "The chat platform refused part of the answer. Ask the agent to put it another way.",
    ),
    "undeliverable.file": (
        "文件 {name} 没能发送：被聊天平台拒收。",
        "The file {name} was not sent: the chat platform refused it.",
    ),
    "delayed.file": (
        "文件 {name} 暂时发送失败，我会继续重试。",
        "The file {name} could not be sent yet. I will keep trying.",
    ),
    # Approvals and questions
    "ask.permission": (
        "请求 {number}：智能体请求执行以下操作\n{what}",
        "Request {number}: the agent wants to run\n{what}",
    ),
    "ask.how": (
        "回复“同意”或“拒绝”（/approve {number}、/deny {number}）；"
        "/approve-turn {number} 同意本轮的全部请求。{minutes} 分钟未回复视为拒绝。",
        "Reply /approve {number} or /deny {number}; /approve-turn {number} covers the rest of this turn. "
        "No reply in {minutes} min denies it.",
    ),
    "ask.admins_only": ("需要管理员处理。", "An admin must decide."),
    "ask.forwarded": ("{name} 的对话需要你审批。", "A conversation with {name} needs your decision."),
    "ask.omitted": ("……（省略 {count} 个字符）……", "… ({count} characters left out) …"),
    "ask.question": (
        "智能体想问：{title}\n{options}\n回复序号或直接作答；/deny {number} 跳过。",
        "The agent asks: {title}\n{options}\nReply with a number or in your own words; /deny {number} skips it.",
    ),
    "ask.multiple": ("（可多选，如 1,2）", " (several are allowed, as in 1,2)"),
    "ask.expired": ("请求 {number} 无人回复，已拒绝。", "Request {number} got no reply and was denied."),
    "ask.unshown": (
        "请求 {number} 没能发到聊天里，已拒绝。",
        "Request {number} could not be shown here, so it was denied.",
    ),
    "choice.approve": ("同意", "Approve"),
    "choice.approve-turn": ("本轮都同意", "Approve for this turn"),
    "choice.approve-always": ("始终同意", "Always approve"),
    "choice.deny": ("拒绝", "Deny"),
    "decided.approve": ("已同意请求 {number}。", "Request {number} approved."),
    "decided.approve-turn": (
        "已同意请求 {number}，本轮不再询问。",
        "Request {number} approved, and the rest of this turn.",
    ),
    "decided.approve-always": (
        "已长期同意（{scope}）。这会影响使用智能体 {agent} 的所有人，只能在智能体自己的设置里撤销。",
        "Approved for good ({scope}). This affects everyone who uses the agent {agent}, "
        "and is undone only in the agent's own settings.",
    ),
    "decided.deny": ("已拒绝请求 {number}。", "Request {number} denied."),
    "decided.answer": ("已转告智能体。", "Passed on to the agent."),
    "decide.none": ("现在没有这样的请求在等待处理。", "No such request is open."),
    "decide.which": (
        "有多个请求在等待，请带上编号，如 /{command} {number}：\n{items}",
        "Several requests are open. Add a number, as in /{command} {number}:\n{items}",
    ),
    "decide.exactly": (
        "请只回复 /{command} {number}，或者拒绝后再说明。",
        "Reply with just /{command} {number}, or deny it and explain.",
    ),
    "decide.forbidden": ("你没有权限处理这个请求。", "That is not yours to decide."),
    "decide.not_offered": (
        "这个请求不能这样处理，请按提示回复。",
        "This request does not offer that. Reply as it says.",
    ),
    # Commands
    "help": (
        "直接发文字、图片或文件即可。先发图再提问，会合成一条。\n"
        "群里要 @我；发文件时，先发到群里，再引用它并 @我。\n"
        "/new 开始新会话\n/stop 停止当前任务\n/retry 重做上一条\n/status 查看状态\n/whoami 查看我的 ID\n"
        "/link 获取本会话的网页链接\n/approve、/deny 同意或拒绝请求\n/approve-turn 同意本轮的全部请求\n"
        "/approve-always 长期同意（仅管理员）",
        "Send text, pictures or files. A picture and then a question count as one message.\n"
        "In a group, mention me; to give me a file, post it, then quote it and mention me.\n"
        "/new starts a new conversation\n/stop stops the current task\n/retry runs the last message again\n"
        "/status shows what is going on\n/whoami shows your id\n/link sends a web link to this conversation\n"
        "/approve and /deny settle a request\n/approve-turn approves the rest of this turn\n"
        "/approve-always approves for good (admins only)",
    ),
    "new": ("已开始新会话。", "Started a new conversation."),
    "stop.none": ("现在没有你可以停止的任务。", "Nothing is running that you can stop."),
    "stop.which": (
        "有多个任务在进行，请带上编号，如 /stop {reference}：\n{items}",
        "Several tasks are running. Name one, as in /stop {reference}:\n{items}",
    ),
    "stop.done": ("已停止 {reference}。", "Stopped {reference}."),
    "retry.none": ("没有可以重做的消息。", "There is nothing to retry."),
    "retry.busy": ("上一条还在处理。可以先发送 /stop。", "Your last message is still being handled. Send /stop first."),
    "status": (
        "会话 {conversation}：{doing}，{waiting} 条排队。\n智能体：{agent}。",
        "Conversation {conversation}: {doing}, {waiting} waiting.\nAgent: {agent}.",
    ),
    "status.idle": ("空闲", "idle"),
    "status.working": ("正在处理 {reference}，已用 {seconds} 秒", "working on {reference} for {seconds} s"),
    "status.asking": ("{reference} 在等待回复", "{reference} is waiting for a decision"),
    "agent.starting": ("正在启动", "starting"),
    "agent.ready": ("正常", "ready"),
    "agent.down": ("无法使用", "down"),
    "agent.login_needed": ("需要登录", "needs to log in"),
    "agent.stopped": ("已停止", "stopped"),
    "whoami": ("你的 ID：{id}", "Your id: {id}"),
    "whoami.admin": ("你是管理员。", "You are an admin."),
    "whoami.group": ("本群 ID：{id}", "This group's id: {id}"),
    "link": (
        "本会话的只读链接，请勿转发，过期后可再发送 /link：\n{url}",
        "A read-only link to this conversation. Keep it to yourself; it expires:\n{url}",
    ),
    "link.sent": ("链接会私信发给你。", "The link goes to you privately."),
    "link.unset": ("管理员还没有设置 public_url，无法生成链接。", "There are no links until an admin sets public_url."),
    # Alerts
    "alert": ("dingbridge 提醒：{text}", "dingbridge alert: {text}"),
    "alert.agent": (
        "智能体 {name} {state}。请运行 dingbridge doctor。",
        "the agent {name} is not working ({state}). Run dingbridge doctor.",
    ),
    "alert.disk": (
        "磁盘快满了，只剩 {megabytes} MB。请清理，或设置 retention_days。",
        "the disk is filling up, with {megabytes} MB left. Free some, or set retention_days.",
    ),
    "alert.undeliverable": (
        "通道 {name} 有消息没能送达。请运行 dingbridge channel status。",
        "the channel {name} could not deliver a message. Run dingbridge channel status.",
    ),
}


def say(language: Language, key: str, /, **values: object) -> str:
    return _TEXTS[key][language == "en"].format(**values)


def explain(language: Language, problem: Problem) -> str:
    return _PROBLEMS[problem][language == "en"]
