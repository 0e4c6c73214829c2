"""The audit of any table, whichever tool made it."""

import hashlib
from pathlib import Path

from veilset.audit.leakage import Extras, audit_release
from veilset.audit.proxies import proxies
from veilset.audit.record import Audit
from veilset.data import splits
from veilset.data.names import find_columns, listed
from veilset.data.roles import Names, Roles, as_names
from veilset.data.tables import Data, read_table
from veilset.errors import InputError
from veilset.files import check_folder_is_free, whole_folder
from veilset.progress import NO_BARS, Notices, Progress
from veilset.release import store
from veilset.report.page import audit_page
from veilset.settings import DEFAULT_READING, ReadOptions, Settings
from veilset.workflows.questions import Labelled, as_attackers_see_it, persons, warn_of_surroundings
from veilset.workflows.run import PathLike

SHARES = (0.45, 0.15)


def audit_table(
    data: Data,
    *,
    sensitive: Names,
    target: Names = None,
    out: PathLike | None = None,
    max_attack_auc: float = 0.60,
    seed: int = 0,
    id: Names = None,
    ignore: Names = None,
    group: Names = None,
    overwrite: bool = False,
    reading: ReadOptions = DEFAULT_READING,
    progress: Progress = NO_BARS,
) -> Audit:
    """Attack every column that is given no other role. `out` gets audit.json and report.html."""
    settings = Settings(max_attack_auc, seed=seed)
    if out is not None:
        if (Path(out) / store.MANIFEST).exists():
            raise InputError(f"{out} holds a run, whose own audit must stay with it. Choose another --out.")
        check_folder_is_free(Path(out), overwrite=overwrite, marker=store.AUDIT)
    roles = Roles(as_names(target), as_names(sensitive), as_names(id), (), as_names(ignore), as_names(group))
    frame = read_table(data, roles.named, reading)
    roles, notices = roles.resolve(frame.columns), Notices(progress)
    find_columns(reading.categories, frame.columns)
    names = sorted(name for name in frame.columns if name not in roles.named)
    if not names:
        raise InputError("No column is left to audit. Give a table that holds the released columns beside the labels.")
    released = as_attackers_see_it(frame[names], reading)

    copy_of = splits.copies(released, released=True)
    split = splits.split_rows(splits.people(copy_of, persons(frame, roles)), SHARES, seed)
    question = Labelled.read(frame, roles, reading, notices).question(split, settings)
    if repeated := frame.height - len(set(copy_of)):
        notices.notice(f"{repeated:,} rows are exact copies of others, and were taken for the same people.")
    if others := [name for name in roles.named if name not in roles.sensitive]:
        notices.notice(f"Not counted as released, so remove them before sharing or audit them too: {listed(others)}.")
    audit = audit_release(released, question, Extras(), notices)
    warn_of_surroundings([frame[name] for name in roles.id], question, notices)
    for label in question.sensitive:
        audit.sensitive[label.name].proxies = proxies(released, label, split)
    audit.release_hash = hashlib.sha256(released.write_csv().encode()).hexdigest()
    audit.columns, audit.notices, audit.settings = names, notices.texts, {"seed": seed}
    if out is not None:
        with whole_folder(Path(out), overwrite=overwrite, marker=store.AUDIT) as folder:
            (folder / store.AUDIT).write_text(audit.model_dump_json(indent=1), encoding="utf-8")
            (folder / store.REPORT).write_text(audit_page(audit.model_dump()), encoding="utf-8")
    return audit
