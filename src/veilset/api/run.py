"""A release together with its audit."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from veilset.api.history import Renewal, audits_without_pass
from veilset.audit.record import Audit, Verdict
from veilset.audit.verdict import needs_renewal
from veilset.data.labels.roles import Roles
from veilset.data.names import among
from veilset.errors import InputError
from veilset.methods import registry
from veilset.methods.method import Method
from veilset.methods.score.release.recipe import Recipe
from veilset.progress import Progress
from veilset.report import text
from veilset.settings import ReadOptions, Settings
from veilset.store import migrations, renewal_files, run_folder
from veilset.store.arrays import from_npz
from veilset.store.contract import Contract
from veilset.store.fitted_rows import FittedRows
from veilset.store.intake import Intake
from veilset.store.keyed import Key
from veilset.store.protocol import Release

if TYPE_CHECKING:
    from veilset.methods.image.release.obfuscator import Obfuscator
    from veilset.methods.vector.release import VectorRelease

PathLike: TypeAlias = str | os.PathLike[str]
R = TypeVar("R")


def go_ahead(
    problems: Sequence[str],
    *,
    force: bool,
    progress: Progress,
    error: type[InputError] = InputError,
    override: str = "--force overrides this.",
) -> None:
    """Refuse to release anything, unless forced."""
    if problems and not force:
        raise error("\n".join([*problems, f"Nothing was written. {override}"]))
    for problem in problems:
        progress.notice(problem)


@dataclass(repr=False)
class Run:
    """The content of a run folder. It holds no rows, and no photos unless a gallery was asked for."""

    stored: run_folder.Stored
    gallery: bytes | None = None  # a PNG for the report

    @cached_property
    def audit(self) -> Audit:
        """What the audit of `fit` found."""
        return self.stored.parse(run_folder.AUDIT, Audit)

    @cached_property
    def renewals(self) -> list[Renewal]:
        """The later audits, by `audit --run`. The oldest is first."""
        stored, parsed = self.stored, []
        of_format_3 = [(name, content) for name, content in stored.files.items() if name == run_folder.RENEWAL]
        for name, content in (*of_format_3, *stored.renewals):
            parsed.append(run_folder.parse(content, Renewal, stored.folder / name))
            if parsed[-1].audit.release_hash != self.hash:
                raise InputError(f"{stored.folder / name} belongs to another release. Remove it.")
        return parsed

    @property
    def standing(self) -> Audit:
        """The audit whose verdict stands: that of `fit`, unless `audit --run` has renewed or withdrawn it."""
        later = [renewal.audit for renewal in self.renewals if renewal.stands]
        withdrawals = (audit for audit in later if audit.verdict == "FAIL")
        return next(withdrawals, later[-1] if later else self.audit)

    @property
    def verdict(self) -> Verdict:
        """PASS, FAIL or INCONCLUSIVE."""
        return self.standing.verdict

    @property
    def has_pass(self) -> bool:
        return self.verdict == "PASS" and not needs_renewal(self.standing)

    @cached_property
    def contract(self) -> Contract:
        renewed = [renewal.contract for renewal in self.renewals if renewal.contract]
        return renewed[-1] if renewed else self.stored.parse(run_folder.PROFILE, Contract)

    @property
    def limits(self) -> tuple[float, float | None]:
        return self.audit.max_attack_auc, self.audit.settings.get("max_exposure")

    def _set_renewals(self, records: renewal_files.Records) -> None:
        self.stored = replace(self.stored, renewals=records)
        for cached in ("renewals", "contract"):
            vars(self).pop(cached, None)

    def reread_renewals(self) -> None:
        # Another process may have audited the folder since it was opened.
        self._set_renewals(renewal_files.merged(self.stored.renewals, renewal_files.read(self.stored.folder)))

    def add_renewal(self, renewal: Renewal, *, to_folder: bool) -> None:
        self._set_renewals(renewal_files.appended(self.stored.renewals, renewal.model_dump_json().encode()))
        if to_folder:
            run_folder.save_renewals(self.stored)
        if to_folder and renewal.stands:
            run_folder.replace_pages(self.stored.folder, self._renewed_pages())

    @property
    def kind(self) -> str:
        return self.stored.kind

    @property
    def method(self) -> Method:
        return registry.named(self.kind)

    @property
    def hash(self) -> str:
        """The SHA-256 that binds the audit to this release."""
        return run_folder.digest(self.stored.files[_files_of(self.kind)[0]])

    @cached_property
    def release(self) -> Release:
        return self.method.release().load(self.stored)

    @property
    def key(self) -> Key:
        return Key.from_file(self.stored.files.get(run_folder.KEY, b""))

    @cached_property
    def fitted(self) -> FittedRows | None:
        if run_folder.FITTED not in self.stored.files:
            return None
        return FittedRows(self.key, self.roles, from_npz(self.stored, run_folder.FITTED))

    def intake(self) -> Intake:
        return Intake(self.release, self.contract, self.fitted, self.roles)

    @property
    def described(self) -> str:
        source = self.method.source
        return f"a '{self.method.flag}' release that was fitted on {'a table' if source == 'table' else source}"

    def _release_as(self, expected: type[R], wanted: str) -> R:
        if not isinstance(self.release, expected):
            raise InputError(f"This needs {wanted}, and this is {self.described}.")
        return self.release

    @property
    def recipe(self) -> Recipe:
        """The formulas of a release of scores."""
        return self._release_as(Recipe, "scores that were fitted on a table")

    @property
    def obfuscator(self) -> "Obfuscator":
        """The `client` and `server` of a release of images."""
        from veilset.methods.image.release.obfuscator import Obfuscator

        return self._release_as(Obfuscator, "a run that was fitted on images")

    @property
    def vectors(self) -> "VectorRelease":
        """The map and the key of a vector release."""
        from veilset.methods.vector.release import VectorRelease

        return self._release_as(VectorRelease, "a run that was fitted on vectors")

    @property
    def roles(self) -> Roles:
        """Those that new rows must have."""
        given = migrations.roles(dict(self.audit), self.release.ids)
        return Roles(**{role: tuple(names) for role, names in given.items() if role not in ("ignore", "weight")})

    def reading(self, options: ReadOptions, columns: Collection[str]) -> ReadOptions:
        """With what was said at fit about these columns, so that they are read alike."""
        flags = self.audit.provenance.settings if self.audit.provenance else {}
        names = list(columns)
        # --missing is either CODE, for all columns, or COLUMN=CODE.
        missing = [code for code in flags.get("missing", ()) if "=" not in code or among([code.split("=")[0]], names)]
        return replace(
            options,
            categories=(*sorted(among(flags.get("category", ()), names)), *options.categories),
            numbers=(*sorted(among(flags.get("number", ()), names)), *options.numbers),
            missing=(*missing, *options.missing),
        )

    def as_it_stands(self) -> dict[str, Any]:
        # The record of the fit, which describes the release, with the verdict that stands.
        verdict = self.standing.model_dump(include={"rules", "verdict", "summary", "sensitive"})
        return self.audit.model_dump() | verdict

    def report(self) -> str:
        """The HTML page of the audit that stands."""
        from veilset.report.page import audit_page

        record = self.standing.model_dump()
        record["notices"] = [*map(str, self.renewals), *record["notices"]]
        return audit_page(record, self.gallery)

    def _renewed_pages(self) -> dict[str, str]:
        from veilset.report.codebook import codebook_page

        codebook = {run_folder.CODEBOOK: codebook_page(self.as_it_stands())} if self.audit.contents else {}
        return {run_folder.REPORT: self.report(), **codebook}

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the run folder, whole or not at all. If it held the same release, a withdrawn PASS stays withdrawn."""
        from veilset.report.folder import rendered

        folder = Path(folder)
        if overwrite:
            self._set_renewals(renewal_files.merged(self.stored.renewals, audits_without_pass(folder, self.hash)))
        pages = rendered(self.audit.model_dump(), self.gallery)
        if self.standing is not self.audit:
            pages |= {run_folder.FIRST_REPORT: pages[run_folder.REPORT], **self._renewed_pages()}
        run_folder.save_run(folder, self.stored, pages, overwrite=overwrite)

    def with_files(self, files: dict[str, bytes]) -> "Run":
        return Run(replace(self.stored, files={**self.stored.files, **files}), self.gallery)

    def with_audit(self, audit: Audit) -> "Run":
        return self.with_files({run_folder.AUDIT: audit.model_dump_json(indent=1).encode()})

    def check_verdict(self, *, force: bool, progress: Progress) -> None:
        """Only a PASS under today's rules lets anything out."""
        audit, problems = self.standing, []
        if audit.verdict != "PASS":
            steps = " ".join(audit.next_steps) or "Fit again, or audit new rows with --run."
            problems.append(f"This release has not passed its audit. {audit.summary} {steps}")
        elif not self.has_pass:
            problems.append(
                "This PASS is from an earlier audit, which missed leaks that today's finds. Renew it on rows that the "
                "run was not fitted on: veilset audit DATA --run RUN --out FOLDER."
            )
        override = "--ignore-verdict overrides this alone, and --force every check."
        go_ahead(problems, force=force, progress=progress, override=override)

    def giveaways(self, *, shuffle: bool, pseudonyms: bool) -> list[str]:
        """What an audit found the order of rows and their ids to tell, unless they are disguised."""
        by_column: dict[str | None, str] = {}
        for giveaway in (*self.audit.giveaways, *self.standing.giveaways):
            column, tells = giveaway.column, f"gives '{giveaway.sensitive}' away (AUC {giveaway.auc:.3f})"
            if column is None and not shuffle:
                by_column[column] = f"The order of the audited rows {tells}. Pass --shuffle."
            elif column is not None and not pseudonyms:
                by_column[column] = f"Column '{column}' leaves with the rows, and {tells}. Fit with --pseudonyms."
        return list(by_column.values())

    def __repr__(self) -> str:
        return "\n".join(text.summary(self.standing.model_dump()))

    def _repr_html_(self) -> str:
        from veilset.report.page import in_frame

        return in_frame(self.report())

    def __getstate__(self) -> dict[str, Any]:
        return {"stored": self.stored, "gallery": self.gallery}


def _files_of(kind: str) -> tuple[str, ...]:
    return registry.named(kind).release().file_names


def load(folder: PathLike) -> Run:
    """Open a run folder. One that was cut short, edited or written by a newer veilset is refused.

    Args:
        folder: The `out` of `fit`.

    Returns:
        The `Run`.

    Example:
        import veilset

        assert veilset.load("run").verdict == "PASS"
    """
    return Run(run_folder.open_run(Path(folder), _files_of))


def as_run(run: Run | PathLike) -> Run:
    return run if isinstance(run, Run) else load(run)


def limits_of(run: Run | None, max_attack_auc: float | None, max_exposure: float | None) -> tuple[float, float | None]:
    """Those that are given, or else the run's, or else the usual ones."""
    if max_attack_auc is not None:
        return max_attack_auc, max_exposure
    if run is None:
        return Settings.max_attack_auc, max_exposure
    own_limit, own_exposure = run.limits
    return own_limit, max_exposure or own_exposure


migrations.alias_moved_modules()
