"""Text in columns, for a terminal or a notebook."""

from html import escape
from typing import NamedTuple


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * int(count != 1)


class Table(NamedTuple):
    """Rows of text, each led by its label. There may be no headings."""

    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numeric: int = 0  # how many columns, from the right, hold numbers

    def text(self) -> str:
        rows = (self.headings,) * bool(self.headings) + self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.rjust if side == "right" else str.ljust for side in self._sides]
        lines = (
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
            for row in rows
        )
        return "\n".join(f"  {line}".rstrip() for line in lines)

    def html(self, caption: str = "") -> str:
        def line(row: tuple[str, ...], tag: str) -> str:
            tags = ["th" if j == 0 and not self.headings else tag for j in range(len(row))]
            cells = (
                f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'
                for tag, side, text in zip(tags, self._sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        style = "caption-side:top;text-align:left;font-weight:bold;white-space:nowrap"
        parts = [f'<caption style="{style}">{escape(caption)}</caption>'] * bool(caption)
        parts += [f"<thead>{line(self.headings, 'th')}</thead>"] if self.headings else []
        parts += ["<tbody>", *(line(row, "td") for row in self.rows), "</tbody>"]
        # These classes keep Jupyter's MathJax from reading a $ in a column's name as a formula.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore" style="margin:0 0 1em 0">{"".join(parts)}</table>'
        )

    @property
    def _sides(self) -> list[str]:
        return ["left"] * (len(self.headings or self.rows[0]) - self.numeric) + ["right"] * self.numeric
