#!/usr/bin/env python3
"""Draw docs/speed.svg, the README's chart, from the tables of docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
MODEL = "qwen35-0.8b-Q4_K_M"
# Each bar's label, and how its row in a table begins.
BARS = {
    "Reading a 512-token prompt": f"| {MODEL} | `prefill-512`",
    "Reading a 4,096-token prompt": f"| {MODEL} | `prefill-4096`",
    "One stream": f"| {MODEL} | `decode-1`",
    "8 streams": f"| {MODEL} | `decode-8`",
    "32 streams (llama.cpp alone)": f"| {MODEL} | `decode-32`",
    "A chat's next turn": "| `next-turn`",
}
LEFT, TOP, ROW, LONGEST = 230, 56, 30, 400


def lead(lines: list[str], start: str) -> float:
    cells = next(line for line in lines if line.startswith(start)).split("|")
    return next(float(cell.strip()[:-1]) for cell in reversed(cells) if cell.strip().endswith("x"))


def main() -> None:
    lines = (DOCS / "performance.md").read_text().splitlines()
    leads = {label: lead(lines, start) for label, start in BARS.items()}
    unit = LONGEST / max(leads.values())
    bottom = TOP + ROW * len(leads)
    parts = [
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        '<text x="16" y="30" font-weight="bold">Speed over the faster of llama.cpp and ik_llama.cpp</text>',
    ]
    for index, (label, value) in enumerate(leads.items()):
        y = TOP + ROW * index
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{value * unit:.0f}" height="20" rx="2" fill="#2f6fde"/>',
            f'<text x="{LEFT + value * unit + 6:.0f}" y="{y + 15}">{value}x</text>',
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 16}" text-anchor="middle" font-size="12">the faster peer</text>',
    ]
    size = f'width="{LEFT + LONGEST + 60}" height="{bottom + 30}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#222">'
    (DOCS / "speed.svg").write_text("\n".join([opening, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
