"""The figures that `plateau.py` wrote into a folder, as a table and as learning curves."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

METRICS = {"MSE": ".4f", "L1": ".3f", "PSNR": ".1f", "SSIM": ".3f", "MS-SSIM": ".3f", "LPIPS": ".3f"}  # their formats


def percent(share):
    return "" if share is None else f"{100 * share:.1f}"


def accuracy_cells(record):
    """Utility, the ResNet-18's attack, the audit's attack, and the gap to the stronger of the two."""
    utility = record["chosen"]["scored"]
    resnet = max(record["attack"], key=lambda point: point["choosing"])["scored"]
    audit = record.get("audit", {}).get("accuracy")
    gap = utility - max(resnet, audit or 0)
    return [percent(share) for share in (utility, resnet, audit, gap)]


def reconstruction_cells(record, guess):
    """`guess` is "attack" or "mean_image"."""
    values = {name: metric[guess] for name, metric in record["reconstruction"].items()}
    return ["" if values[name] is None else format(values[name], digits) for name, digits in METRICS.items()]


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print()


def curves(records):
    figure = Figure((8, 2.7), layout="constrained")
    for axes, key, unit in zip(figure.subplots(1, 2), ("utility", "attack"), ("method", "attacker"), strict=True):
        for record in records:
            points = [(point["epoch"], 100 * point["scored"]) for point in record[key]]
            axes.plot(*zip(*points, strict=True), label=record["title"] if key == "utility" else None)
        axes.set(xlabel=f"epochs of the {unit}", ylabel=f"{key} accuracy, %")
        axes.locator_params(integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=8)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--curves", type=Path, help="a PNG file to write")
    args = parser.parse_args()
    records = [json.loads(path.read_text()) for path in sorted(args.folder.glob("*.json"))]
    attacked = [record for record in records if "attack" in record]
    rows = [[record["title"], *accuracy_cells(record)] for record in attacked]
    print_table(["method", "utility", "ResNet-18", "the audit's attackers", "gap"], rows)

    rebuilt = [record for record in records if "reconstruction" in record]
    if rebuilt:
        rows = [[record["title"], *reconstruction_cells(record, "attack")] for record in rebuilt]
        rows.append(["the mean image", *reconstruction_cells(rebuilt[0], "mean_image")])
        print_table(["rebuilt from", *METRICS], rows)
    if args.curves:
        curves(attacked).savefig(args.curves, dpi=100)


if __name__ == "__main__":
    main()
