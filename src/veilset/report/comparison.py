"""A comparison on images as tables, plots and a page."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from veilset.methods.image.release import payload
from veilset.report import plots
from veilset.report.names import Record
from veilset.report.page import render

SWEPT = {"radius": "radius at 224 px", "high-pass": "radius of the high-pass filter", "bits": "bits a coefficient"}
OWN_ENCODERS = ("small", "unet")  # they have no pretrained weights

Row = dict[str, Any]


def _pairs(record: Record) -> Iterator[tuple[str, str]]:
    return product(record["targets"], record["sensitive"])


def _row(measured: Record, target: str, sensitive: str) -> Row:
    names = {"target": target, "sensitive": sensitive, "method": measured["title"]}
    if measured["stopped"]:
        return {**names, "stopped": measured["stopped"]}
    utility, leak = measured["accuracy"][target], measured["leakage"][sensitive]
    return {
        **names,
        "utility": utility,
        "attack_accuracy": leak["best"]["accuracy"],
        "gap": utility - leak["best"]["accuracy"],
        "attack_auc": leak["best"]["auc"],
        "attack_auc_low": leak["best"]["interval"][0],
        "attack_auc_high": leak["best"]["interval"][1],
        "attacker": leak["best"]["attacker"],
        **{f"{side}_{figure}": leak[side][figure] for side in ("resnet", "own") for figure in ("accuracy", "auc")},
        "numbers": measured["numbers"],
        "bytes": payload.size(measured["numbers"], measured["bits"]),
    }


def utility_rows(record: Record) -> list[Row]:
    """The paper's first table, for each pair of a target and a sensitive column."""
    rows = []
    for target, sensitive in _pairs(record) if record["methods"] else ():
        utility, attack = record["targets"][target], record["sensitive"][sensitive]
        figures = {"utility": utility, "attack_accuracy": attack, "gap": utility - attack, "attack_auc": 0.5}
        rows += [_row(measured, target, sensitive) for measured in record["methods"]]
        rows.append({"target": target, "sensitive": sensitive, "method": "constant guess", **figures})
    return rows


def _similarities(title: str, measured: Record, side: str) -> Row:
    return {"method": title, **{name: metric[side] for name, metric in measured["reconstruction"]["metrics"].items()}}


def reconstruction_rows(record: Record) -> list[Row]:
    """The paper's second table. A metric that is unavailable is None."""
    rebuilt = [measured for measured in record["methods"] if measured["reconstruction"]]
    rows = [_similarities(measured["title"], measured, "attack") for measured in rebuilt]
    if rebuilt:  # the mean image is the same for all methods
        rows.append(_similarities("mean image", rebuilt[0], "mean_image"))
    return rows


def ablation_rows(record: Record) -> list[Row]:
    return [
        {"ablation": name, "value": point["value"], **_row(point["measured"], *pair)}
        for name, points in record["ablations"].items()
        for pair in _pairs(record)
        for point in points
    ]


def _name(row: Row) -> str:
    return f"{row['ablation']} {row['value']:g}" if "ablation" in row else row["method"]


def _noise(record: Record) -> float:
    """Half the widest 95% interval of an accuracy."""
    return 0.98 / record["rows"]["scored"] ** 0.5


def unlearned(record: Record) -> list[str]:
    """A method that has learned nothing leaks little too, which is easily mistaken for success."""
    rows = [row for row in utility_rows(record) + ablation_rows(record) if "attacker" in row]
    names = dict.fromkeys(
        _name(row) for row in rows if row["utility"] < record["targets"][row["target"]] + _noise(record)
    )
    if not names:
        return []
    return [f"Not clearly more useful than the constant guess: {'; '.join(names)}. More --epochs may help."]


def _notices(record: Record) -> list[str]:
    """Each under the name of its row. The points of an ablation share their method's title."""
    named = [(measured["title"], measured) for measured in record["methods"]]
    for name, points in record["ablations"].items():
        named += [(f"Ablation, {_name({'ablation': name, **point})}", point["measured"]) for point in points]
    return [f"{name}: {text}" for name, measured in named for text in measured["notices"]]


def lines(record: Record) -> list[str]:
    """For the terminal."""
    table, heading = [], None
    for row in sorted(utility_rows(record) + ablation_rows(record), key=lambda row: (row["target"], row["sensitive"])):
        pair = f"{row['target']} / {row['sensitive']}"
        if pair != heading:
            heading = pair
            table.append(f"{pair:<28}  utility  attack    gap")
        figures = row.get("stopped") or f"{row['utility']:7.1%}  {row['attack_accuracy']:6.1%}  {100 * row['gap']:5.1f}"
        table.append(f"{_name(row):<28}  {figures}")
    return table + unlearned(record)


def page(record: Record, gallery: Mapping[str, bytes]) -> str:
    def of(rows: list[Row], pair: tuple[str, str]) -> list[Row]:
        return [row for row in rows if (row["target"], row["sensitive"]) == pair]

    sweeps = []
    for name, pair in product(record["ablations"], _pairs(record)):
        rows = [row for row in of(ablation_rows(record), pair) if row["ablation"] == name]
        plot = plots.sweep([row for row in rows if "gap" in row], SWEPT[name], record["sensitive"][pair[1]])
        sweeps.append({"name": name, "setting": SWEPT[name], "pair": pair, "rows": rows, "plot": plot})
    rebuilt = [measured["reconstruction"] for measured in record["methods"] if measured["reconstruction"]]
    return render(
        "comparison.html",
        **record,
        tables={pair: rows for pair in _pairs(record) if (rows := of(utility_rows(record), pair))},
        similarities=reconstruction_rows(record),
        rebuilt=rebuilt[0] if rebuilt else None,
        sweeps=sweeps,
        noise=_noise(record),
        own_encoders=OWN_ENCODERS,
        remarks=unlearned(record) + _notices(record),
        gallery={title: plots.data_uri(picture, "png") for title, picture in gallery.items()},
    )
