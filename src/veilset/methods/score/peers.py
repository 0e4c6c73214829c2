"""What `compare` draws beside a score."""

from veilset.audit import alternatives
from veilset.audit.features import readings
from veilset.data.dataset import Dataset
from veilset.data.labels.association import proxies
from veilset.methods.fitting import Peers
from veilset.settings import Settings


def peers(data: Dataset, settings: Settings) -> Peers:
    raw = data.typed[sorted(data.inputs)]
    strengths = [proxies(raw, label, data.split) for label in data.sensitive]
    counts = sorted({count for count in (1, 3, 5, raw.width * 3 // 4) if 0 < count < raw.width})
    released = {
        alternatives.DELETED: raw,
        **dict(alternatives.without_proxies(raw, strengths, count) for count in counts),
        alternatives.SCORE_ALONE: alternatives.model_scores(readings.flat(raw), data),
    }
    return Peers(released, ", ".join(dict.fromkeys("AUC" if label.values is None else "R²" for label in data.targets)))
