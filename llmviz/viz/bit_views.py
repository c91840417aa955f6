"""A view of single bits: where some numbers lie in a run of bytes, and the sum that uses them.

Bits are counted as they are written, so bit 0 is the highest of the first byte.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import groupby

import numpy as np

from llmviz.viz.byte_views import Span
from llmviz.viz.markup import SMALL, HtmlView, cut_notice, escape, label, legend, tag
from llmviz.viz.theme import BLUE, GREY, MONO, tint


def find_bits(
    layout: np.dtype, read: Callable[[np.ndarray], Mapping[str, np.ndarray]]
) -> dict[str, list[int]]:
    """Which bits of a record make each number that `read` takes from it, the highest first.

    They are found by trial: `read` is given one record for each bit, with only that bit set.
    """
    probes = np.packbits(np.eye(8 * layout.itemsize, dtype=bool), axis=1).view(layout)[:, 0]
    found = {}
    for name, numbers in read(probes).items():
        worth = numbers.view(f"u{numbers.itemsize}")  # (bits,); a sign bit now counts highest
        used = np.flatnonzero(worth)
        found[name] = used[np.argsort(worth[used])[::-1]].tolist()
    return found


@dataclass(frozen=True)
class BitField:
    """A number that is stored in some bits, which need not be neighbours."""

    label: str
    bits: Sequence[int]  # the highest first
    value: float
    color: str = BLUE


@dataclass(frozen=True, eq=False)
class BitDump(HtmlView):
    """Bytes in binary. The fields of `formula` are lit where they lie, and enlarged underneath."""

    data: bytes  # or an array of uint8
    _: KW_ONLY
    spans: Sequence[Span] = ()
    formula: Sequence[BitField | str] = ()
    columns: int = 16  # bytes
    most: int = 256

    def _byte(self, offset: int, digits: str, lit: Mapping[int, str]) -> str:
        span = next((s for s in self.spans if 0 <= offset - s.offset < s.size), None)
        inside = ""
        for color, run in groupby(range(8 * offset, 8 * offset + 8), lit.get):
            text = "".join(digits[bit] for bit in run)
            if color:
                look = f"font-weight:700;background:{tint(color, 0.75)};outline:2px solid {color}"
                inside += tag("span", text, f"{look};position:relative")
            else:
                inside += tag("span", text, "opacity:0.6")
        look = f"width:{100 / self.columns - 0.3:.2f}%;margin:0 0.3% 1px 0"
        look += f";background:{tint(span.color if span else GREY, 0.18)}"
        return tag("span", inside, look, f"byte {offset}")

    def _term(self, term: BitField | str, digits: str) -> str:
        if isinstance(term, str):
            return tag("span", escape(term), "font-size:1.25em;white-space:nowrap")
        bits = "".join(digits[bit] for bit in term.bits)
        inside = tag("span", escape(term.label), f"display:block;{SMALL}") + " "
        inside += tag("span", bits, f"display:block;{MONO};font-size:0.92em") + " "
        inside += tag("b", label(term.value), "display:block")
        look = f"border:2px solid {term.color};background:{tint(term.color, 0.18)};min-width:44px"
        return tag("span", inside, f"{look};border-radius:7px;padding:2px 6px;text-align:center")

    def _body(self) -> str:
        digits = "".join(f"{byte:08b}" for byte in bytes(self.data))
        fields = [term for term in self.formula if isinstance(term, BitField)]
        lit = {bit: field.color for field in fields for bit in field.bits}
        cells = [self._byte(at, digits, lit) for at in range(min(len(self.data), self.most))]
        size = min(14, 144 / self.columns)  # pixels, so that a row fills a figure's width
        look = f"{MONO};font-size:{size:.1f}px;line-height:1.4;text-align:center"
        dump = tag("div", " ".join(cells), f"{look};display:flex;flex-wrap:wrap")
        dump += cut_notice(self.most, len(self.data), "bytes")
        dump += legend({span.label: span.color for span in self.spans})
        terms = " ".join(self._term(term, digits) for term in self.formula)
        look = "display:flex;flex-wrap:wrap;gap:6px;align-items:center;justify-content:center"
        return dump + tag("div", terms, f"{look};margin-top:8px") * bool(terms)
