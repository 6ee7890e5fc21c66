#!/usr/bin/env python3
"""Draw docs/speed.svg, the README's chart, from the tables of docs/performance.md."""

from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
MODEL = "qwen35-0.8b-Q4_K_M"
MACHINE = "Qwen3.5-0.8B's shapes at Q4_K_M, default settings, two cores of an AMD EPYC (Zen 5)"
# Each series has a colour, and a table under this heading.
SERIES = {"AVX-512": ("#2f6fde", "## Against the peers"), "AVX2 alone": ("#9dbdf2", "### With AVX2 alone")}
WORKLOADS = {
    "Reading a 512-token prompt": "prefill-512",
    "Reading a 13,000-token prompt": "prefill-13000",
    "One stream": "decode-1",
    "One stream after 13,000 tokens": "deep-13000",
    "3 streams": "decode-3",
    "8 streams": "decode-8",
    "16 streams": "decode-16",
}
LEFT, TOP, BAR, LONGEST = 250, 72, 15, 380
ROW = BAR * len(SERIES) + 10


def lead(lines: list[str], heading: str, workload: str) -> float:
    row = next(line for line in lines[lines.index(heading) :] if line.startswith(f"| {MODEL} | `{workload}`"))
    return next(float(cell.strip()[:-1]) for cell in reversed(row.split("|")) if cell.strip().endswith("x"))


def main() -> None:
    lines = (DOCS / "performance.md").read_text().splitlines()
    leads = [[lead(lines, heading, workload) for workload in WORKLOADS.values()] for _, heading in SERIES.values()]
    unit = LONGEST / max(map(max, leads))
    bottom = TOP + ROW * len(WORKLOADS)
    parts = [
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        '<text x="16" y="30" font-weight="bold">Speed over the faster of llama.cpp and ik_llama.cpp</text>',
        f'<text x="16" y="50" font-size="12">{MACHINE}</text>',
    ]
    for row, label in enumerate(WORKLOADS):
        parts.append(f'<text x="{LEFT - 10}" y="{TOP + ROW * row + BAR + 4}" text-anchor="end">{label}</text>')
    for index, (name, (colour, _)) in enumerate(SERIES.items()):
        for row, value in enumerate(leads[index]):
            y = TOP + ROW * row + BAR * index
            parts += [
                f'<rect x="{LEFT}" y="{y}" width="{value * unit:.0f}" height="{BAR - 1}" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + value * unit + 6:.0f}" y="{y + 11}" font-size="12">{value:.1f}x</text>',
            ]
        x = LEFT + LONGEST - 150 + 100 * index
        parts += [
            f'<rect x="{x}" y="{bottom + 6}" width="12" height="12" rx="2" fill="{colour}"/>',
            f'<text x="{x + 18}" y="{bottom + 16}" font-size="12">{name}</text>',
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
