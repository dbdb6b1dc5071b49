"""Screenshots whose text is known, and how much of that text can be read in the blocks that a model gets.

    shot = screenshot(1080, 24000, text_size=40, language="zh", dark=True)
    assert shot.share_read_in(blocks) >= 0.95      # blocks: the bytes of each picture in the model's request

Reading needs tesseract with `chi_sim`, and drawing needs the Noto Sans CJK font.
"""

import io
import math
import os
import random
import subprocess
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw, ImageFont, ImageOps, ImageStat

from tests.support.pictures import encode

FONT = "NotoSansCJK-Regular.ttc"
SIMPLIFIED_CHINESE = 2  # The font's index in that file.
WORDS = {
    "en": """account address answer backup balance branch budget build change channel client cluster column commit
        config create customer database delete deploy design device error export failed filter folder gateway history
        import invoice latency launch member memory message method network number object order output package payment
        policy project python query queue record region release report request result review router sample schema
        search server service session socket source status storage stream system target thread ticket timeout update
        upload version warning window worker""".split(),  # noqa: SIM905
    "zh": """用户 订单 支付 失败 成功 服务 网络 连接 超时 数据 查询 结果 系统 配置 文件 上传 下载 项目 任务 进度 会议
        时间 地点 客户 合同 金额 发票 审批 通过 部门 经理 员工 报告 问题 原因 方案 测试 环境 版本 发布 更新 日志 错误
        内存 请求 接口 参数 返回 状态 消息 通知 图片 页面 登录 密码 权限 安全 产品 设计 开发 计划 完成 今天 明天 需要
        确认 处理 检查 记录 库存 价格 销售 市场 分析 统计""".split(),  # noqa: SIM905
}
MODEL_SIDE, MODEL_PIXELS = 1568, 1_150_000
WORDS_PER_PHRASE = 3


@dataclass(frozen=True)
class Screenshot:
    data: bytes
    language: str
    phrases: list[tuple[str, ...]]

    def share_read_in(self, blocks):
        """A word counts when it is read beside one of its neighbours, since it also occurs elsewhere on the page."""
        text = "".join(filter(str.isalnum, "".join(read(block, self.language) for block in blocks).lower()))
        found = 0
        for phrase in self.phrases:
            for index, word in enumerate(phrase):
                starts = range(max(0, index - WORDS_PER_PHRASE + 1), min(index, len(phrase) - WORDS_PER_PHRASE) + 1)
                found += len(word) * any("".join(phrase[at : at + WORDS_PER_PHRASE]) in text for at in starts)
        return found / sum(len(word) for phrase in self.phrases for word in phrase)


def screenshot(width, height, *, text_size, language="en", dark=False, spacing=1.6, format="PNG", font=None, seed=0):
    """Panes of text side by side, each line at `spacing` times the text's size below the last."""
    chance, font = random.Random(seed), font or ImageFont.truetype(FONT, text_size, index=SIMPLIFIED_CHINESE)
    paper, ink, rule = ("#1e1f22", "#d4d6da", "#45484f") if dark else ("#ffffff", "#1f2329", "#d0d3d6")
    image = Image.new("RGB", (width, height), paper)
    draw, lines = ImageDraw.Draw(image), []
    pane = width // max(1, round(width / (45 * text_size)))
    gap = text_size * 0.3 if language == "en" else 0

    @cache
    def drawn(word):
        mask = Image.new("L", (math.ceil(font.getlength(word)), text_size * 2))
        ImageDraw.Draw(mask).text((0, 0), word, 255, font)
        return mask

    for left in range(0, width - pane + 1, pane):
        draw.line((left, 0, left, height), rule)
        # Neighbouring panes do not share their baselines.
        for top in range(chance.randint(text_size, 2 * text_size), height - 2 * text_size, round(spacing * text_size)):
            x, end, words = left + text_size, left + pane * chance.uniform(0.7, 1) - text_size, []
            while x + drawn(word := chance.choice(WORDS[language])).width <= end:
                image.paste(ink, (round(x), top), drawn(word))
                x += drawn(word).width + gap
                words.append(word)
            lines.append(tuple(words))
    options = {"quality": 85} if format == "JPEG" else {"compress_level": 1}
    return Screenshot(encode(image, format, **options), language, lines)


def as_a_model_sees(data):
    image = Image.open(io.BytesIO(data)).convert("RGB")
    scale = min(1, MODEL_SIDE / max(image.size), math.sqrt(MODEL_PIXELS / (image.width * image.height)))
    return image.resize([max(1, round(side * scale)) for side in image.size], Image.Resampling.LANCZOS)


def read(data, language="en"):
    """The text in a block, after a model's shrinking. Enlarging it again suits tesseract and adds no detail."""
    image = as_a_model_sees(data).convert("L")
    image = ImageOps.invert(image) if ImageStat.Stat(image).mean[0] < 128 else image
    image = image.resize((image.width * 2, image.height * 2), Image.Resampling.LANCZOS)
    command = ["tesseract", "-", "-", "-l", {"en": "eng", "zh": "chi_sim"}[language], "--psm", "3"]
    command += ["-c", "tessedit_do_invert=0"]
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    return subprocess.run(
        command, input=encode(image, "PPM"), env=environment, capture_output=True, check=True
    ).stdout.decode()
