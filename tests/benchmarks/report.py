"""Figures, their targets, and the Markdown table that shows them."""

from dataclasses import dataclass
from statistics import median

_SCALES = {"ms": 1000, "MB": 1e-6, "a second": 1}
HEADER = "| Work | dingbridge | Peer | Ratio | Target |\n| --- | --- | --- | --- | --- |"


@dataclass(frozen=True)
class Row:
    """`samples` holds ours, then the peer's if it ran, in seconds or bytes.

    The ratio says how many times better ours is, and must reach `ratio`. Our median must stay `under` a limit.
    """

    work: str
    samples: list[list[float]]
    unit: str = "ms"
    ratio: float | None = None
    under: float | None = None

    def __str__(self):
        ours, peer = self.samples[0], self.samples[1] if len(self.samples) > 1 else None
        ratio, targets = None, []
        if peer:
            ratio = (median(peer) / median(ours)) ** (-1 if self.unit == "a second" else 1)
        if self.ratio and ratio:
            targets.append(_verdict(f"{self.ratio:g}x", ratio >= self.ratio))
        if self.under:
            targets.append(
                _verdict(f"under {self.under * _SCALES[self.unit]:.0f} {self.unit}", median(ours) < self.under)
            )
        cells = [self.work, self._figure(ours), self._figure(peer) if peer else "", f"{ratio:.2f}x" if ratio else ""]
        return f"| {' | '.join([*cells, '; '.join(targets)])} |"

    def _figure(self, samples):
        """The median, and the range of the middle half."""
        ordered, quarter = sorted(samples), len(samples) // 4
        spread = f" ({self._number(ordered[quarter])}-{self._number(ordered[-1 - quarter])})" if ordered[1:] else ""
        return f"{self._number(median(samples))} {self.unit}{spread}"

    def _number(self, value):
        value *= _SCALES[self.unit]
        return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _verdict(target, is_met):
    return f"{target}: {'met' if is_met else 'MISSED'}"


def percentile(samples, share):
    return sorted(samples)[min(len(samples) - 1, int(len(samples) * share))]
