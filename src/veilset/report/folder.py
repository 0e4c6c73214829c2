"""The files for people that go beside audit.json."""

import tomli_w

from veilset.report.codebook import codebook_page
from veilset.report.names import Record
from veilset.report.page import audit_page
from veilset.store import run_folder


def rendered(audit: Record, gallery: bytes | None = None) -> dict[str, str]:
    files = {run_folder.REPORT: audit_page(audit, gallery)}
    if audit["contents"]:
        files[run_folder.CODEBOOK] = codebook_page(audit)
    if provenance := audit["provenance"]:
        usage = f"# To repeat it: veilset {provenance['command']} DATA --config {run_folder.CONFIG} --out FOLDER"
        if provenance["labels"]:
            usage += " --labels FILE"
        if audit["earlier"]:
            usage += " --run RUN"
        files[run_folder.CONFIG] = f"{usage}\n{tomli_w.dumps(provenance['settings'])}"
    return files
