"""95% intervals, and the tables that show them."""

from collections.abc import Mapping, Sequence

import numpy as np


def bootstrap_interval(values: np.ndarray, sign: str = "") -> str:
    """`values[0]` is the estimate, and the rest are its resamples."""
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return f"{values[0]:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]"


def seed_interval(values: Sequence[float], sign: str = "", digits: int = 1) -> str:
    """The mean, with Student's interval where there are several seeds."""
    if not len(values):
        return ""
    mean = f"{np.mean(values):{sign}.{digits}f}"
    if len(values) == 1:
        return mean
    from scipy import stats  # Slow to import, and `table` has no need of it.

    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.{digits}f}"


def seed_table(
    runs: Mapping[str, Sequence[Mapping[str, float]]], columns: Sequence[str], main: str, base: str
) -> str:
    """A row for each name's runs, ending with its gain in `main` over `base`, paired by seed."""
    rows = []
    for name, own in runs.items():
        row = {"": name}
        for column in columns:
            values = [run[column] for run in own if column in run]
            row[column] = seed_interval(values, digits=2 if "loss" in column else 1)
        if base in runs:
            gains = [
                ours[main] - theirs[main] for ours, theirs in zip(own, runs[base], strict=True)
            ]
            row[f"{main} over {base}"] = "" if name == base else seed_interval(gains, "+")
        rows.append(row)
    method = f"Means with 95% intervals over {len(own)} seeds." if own[1:] else "One seed."
    return f"{table(rows)}\n\n{method}"


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """Markdown that also lines up in a terminal."""
    lines = [list(rows[0]), *([" ".join(cell.split()) for cell in row.values()] for row in rows)]
    lines = [[cell.replace("|", "\\|") for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
