"""The comparison's medians and ratios, as Markdown tables and as an SVG chart."""

from statistics import median

from benchmarks.workloads import WORKLOADS

OURS, FLOOR = "workmem-dist", "Bare Lua floor"

# For each system, one entry a round: workload -> measure -> seconds a step.
Samples = dict[str, list[dict[str, dict[str, float]]]]


def medians(samples: Samples, workload: str, measure: str = "seconds") -> dict[str, float]:
    return {system: median(run[workload][measure] for run in runs) for system, runs in samples.items()}


def tables(samples: Samples) -> str:
    lines = []
    for workload in WORKLOADS:
        seconds, server = medians(samples, workload), medians(samples, workload, "server_seconds")
        lines += [
            f"| {workload} | Steps/s | Slowest to fastest run | ms a step | Our speed ÷ theirs | Server µs a step |",
            "|---|--:|--:|--:|--:|--:|",
        ]
        for system, runs in samples.items():
            rates = [1 / run[workload]["seconds"] for run in runs]
            ratio = "" if system == OURS else f"{seconds[system] / seconds[OURS]:.2f}"
            lines.append(
                f"| {system} | {1 / seconds[system]:,.0f} | {min(rates):,.0f} to {max(rates):,.0f} "
                f"| {seconds[system] * 1e3:.2f} | {ratio} | {server[system] * 1e6:,.0f} |"
            )
        lines.append("")
    return "\n".join(lines)


def chart(samples: Samples) -> str:
    """A panel of bars for each workload, each on a linear scale of its own."""
    row, bars_left, longest_bar = 22, 130, 440
    shapes, y = [], 0
    for workload in WORKLOADS:
        seconds = medians(samples, workload)
        y += row + 8
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{workload} (steps a second)</text>')
        for system, step_seconds in seconds.items():
            y += row
            width = round(longest_bar * min(seconds.values()) / step_seconds)
            colour = {OURS: "#1f6feb", FLOOR: "#d0d7de"}.get(system, "#6e7781")
            shapes += [
                f'<text x="{bars_left - 8}" y="{y}" text-anchor="end">{system}</text>',
                f'<rect x="{bars_left}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{bars_left + width + 6}" y="{y}">{1 / step_seconds:,.0f}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + row}" font-family="sans-serif" '
            'font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
