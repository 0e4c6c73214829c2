"""From labelled rows to the questions that learners and the audit answer."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilset.audit import attack, attackers
from veilset.audit.leakage import Question
from veilset.audit.proxies import proxies
from veilset.audit.views import Views
from veilset.data.kinds import Kind, Reader, infer_kind, is_flat
from veilset.data.labels import problems_with, read_label
from veilset.data.names import find_columns, listed, plain
from veilset.data.roles import Roles
from veilset.data.splits import Split
from veilset.errors import InputError, refuse
from veilset.progress import Progress
from veilset.settings import ReadOptions, Settings


def kinds_of(frame: pl.DataFrame, names: list[str], options: ReadOptions) -> dict[str, Kind]:
    forced = find_columns(options.categories, frame.columns).values()
    return {
        name: "category" if name in forced or not is_flat(frame[name]) else infer_kind(frame[name]) for name in names
    }


@dataclass(frozen=True)
class Labelled:
    """The target and sensitive columns of all rows."""

    written: pl.DataFrame
    typed: pl.DataFrame
    roles: Roles

    @staticmethod
    def read(frame: pl.DataFrame, roles: Roles, options: ReadOptions, progress: Progress) -> "Labelled":
        written = frame[list(roles.labels)]
        typed = Reader(options).read(written, kinds_of(frame, written.columns, options))
        labels = [read_label(typed[name], written[name]) for name in roles.labels]
        refuse(problem for label in labels for problem in problems_with(label))
        for label in labels:
            if missing := int((~label.known).sum()):
                progress.notice(
                    f"{missing:,} rows have no value for '{label.name}' (empty, ?, NA or the like) and do not count "
                    "towards its figures. If that is a real group, give it another name."
                )
        return Labelled(written, typed, roles)

    def question(self, split: Split, settings: Settings, rows: np.ndarray | slice = slice(None)) -> Question:
        """Groups and quartiles come from `rows` alone, and `split` counts within them."""
        typed, written = self.typed[rows], self.written[rows]
        targets, sensitive = (
            [read_label(typed[name], written[name]) for name in names]
            for names in (self.roles.target, self.roles.sensitive)
        )
        refuse(
            f"Column '{label.name}' has one class only in the rows that fitting may use. Give more rows of the others."
            for label in targets + sensitive
            if (label.take(split.fit).counts() > 0).sum() < 2 or not label.known[split.validation].any()
        )
        return Question(targets, sensitive, split, settings.max_attack_auc, settings.seed)


def as_attackers_see_it(released: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """Text is read as numbers, dates and categories. Where reading loses a spelling, that is attacked as well."""
    if nested := [column.name for column in released if not is_flat(column)]:
        raise InputError(f"Columns {listed(nested)} hold lists, records or bytes. Flatten them into plain columns.")
    texts = [column.name for column in released if column.dtype in (pl.String, pl.Categorical, pl.Enum)]
    forced = tuple(name for name in texts if plain(name) in map(plain, options.categories))
    typed = Reader(options).read(released, kinds_of(released, texts, replace(options, categories=forced)))
    columns = [typed[column.name] if column.name in texts else column for column in released]
    for name in texts:
        written = released[name].cast(pl.String)
        if written.n_unique() > typed[name].n_unique():
            columns.append(written.alias(f"{name} (as spelled)"))
        elif typed[name].dtype.is_float() and written.str.contains(r"[.,]\d+0$").any():
            decimals = written.str.extract(r"[.,](\d*)$").str.len_chars()  # 1.50 beside 1.7 tells more than the numbers
            if decimals.drop_nulls().n_unique() > 1:
                columns.append(decimals.alias(f"{name} (decimals written)"))
    return pl.DataFrame(columns)


def persons(frame: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """The `--group` columns, with spellings of one name made equal."""
    return Reader().read(frame, dict.fromkeys(roles.group, "category"))


def warn_of_target(question: Question, progress: Progress) -> None:
    for label in question.sensitive:
        strengths = proxies(question.target_frame(), label, question.split)
        if (strongest := max(strengths.values())) > question.limit:
            progress.notice(
                f"The target alone gives '{label.name}' away at AUC {strongest:.3f}, above the limit of "
                f"{question.limit:g}. The limit will cost utility."
            )


def warn_of_surroundings(ids: list[pl.Series], question: Question, progress: Progress) -> None:
    """Row order and ids travel with a release, though they are no part of it."""
    order = pl.DataFrame({"row": np.arange(len(question.split.person))})
    suspects = {"The order of the rows": (order, "Shuffle the rows before you share them.")}
    suspects |= {f"Column '{one.name}'": (one.to_frame(), "Replace it with random ids.") for one in ids}
    names = ("boosted trees", "digits and missingness", attackers.EXACT, attackers.TEXT)
    for subject, (frame, remedy) in suspects.items():
        views = Views(frame)
        for label in question.sensitive:
            found = attack.attack(views, label, question.split, question.seed, names).chosen
            if found.interval[0] > min(question.limit, 0.55):
                progress.notice(
                    f"{subject} gives '{label.name}' away at AUC {found.auc:.3f}, "
                    f"which the verdict does not cover. {remedy}"
                )
