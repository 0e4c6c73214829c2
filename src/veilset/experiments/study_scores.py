"""A study with people: its sample, its answer key, and its scores."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, ValidationError
from scipy.stats import binomtest

from veilset import limits
from veilset.audit.record import Interval
from veilset.data.labels.label import RARE, Label
from veilset.data.names import listed
from veilset.errors import InputError, refuse
from veilset.progress import Progress

USUAL_SAMPLE = 30  # images, as in the paper's study
RESAMPLES = 2_000


class Item(BaseModel):
    method: int
    image: int  # its place in the sample
    truth: int


class Key(BaseModel):
    format: Literal[1] = 1
    study: str
    sensitive: str
    classes: list[str]
    methods: list[str]
    items: list[Item]  # in the order of the page's list


class Answers(BaseModel):
    """What the page saves: for each of its images the number of a class, or None for 'cannot judge'."""

    study: str
    participant: str = Field(max_length=100)
    answers: list[int | None]
    saved: AwareDatetime | None = None


class Share(BaseModel):
    share: float
    interval: Interval


class MethodScore(BaseModel):
    method: str
    answers: int
    correct: Share
    wrong: Share
    cannot_judge: Share


class Scores(BaseModel):
    sensitive: str
    classes: list[str]
    participants: int
    images: int
    methods: list[MethodScore]


def balanced_sample(
    label: Label, recognised: np.ndarray, per_class: int | None, rng: np.random.Generator, progress: Progress
) -> dict[str, np.ndarray]:
    """Equally many of the `recognised` rows for each class."""
    pools = {name: recognised[label.codes[recognised] == c] for c, name in enumerate(label.groups) if name != RARE}
    if absent := [name for name, pool in pools.items() if not len(pool)]:
        progress.notice(f"Left out, as the raw-image classifier got none of their images right: {listed(absent)}.")
    pools = {name: pool for name, pool in pools.items() if len(pool)}
    if len(pools) < 2:
        raise InputError("The raw-image classifier recognises fewer than two classes. Compare with more --epochs.")
    scarcest = min(pools, key=lambda name: len(pools[name]))
    most = len(pools[scarcest])
    wanted = per_class or math.ceil(USUAL_SAMPLE / len(pools))
    if wanted > most:
        cause = f"The raw-image classifier got only {most} images of '{scarcest}' right"
        if per_class:
            raise InputError(f"{cause}. Lower --per-class, or compare with more images.")
        progress.notice(f"{cause}, so each class gets that many.")
    return {name: rng.choice(pool, min(wanted, most), replace=False) for name, pool in pools.items()}


def _share(hits: np.ndarray) -> Share:
    """`hits` is participants × images. Both are samples, so both are drawn again (Owen's pigeonhole bootstrap).

    Where answers hardly vary that interval shrinks to nothing, so it is never narrower than Wilson's.
    """
    rng = np.random.default_rng(0)
    people, images = (rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) for n in hits.shape)
    low, high = np.quantile(((people @ hits) * images).sum(axis=1) / hits.size, [0.025, 0.975])
    wilson = binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return Share(share=hits.mean(), interval=(min(low, wilson.low), max(high, wilson.high)))


def score(key: Key, answers: Sequence[Answers]) -> Scores:
    given = np.array([[-1 if answer is None else answer for answer in sheet.answers] for sheet in answers])
    truth, method = np.array([(item.truth, item.method) for item in key.items]).T
    correct, unsure = given == truth, given < 0
    methods = [
        MethodScore(
            method=title,
            answers=given[:, method == i].size,
            correct=_share(correct[:, method == i]),
            wrong=_share((~correct & ~unsure)[:, method == i]),
            cannot_judge=_share(unsure[:, method == i]),
        )
        for i, title in enumerate(key.methods)
    ]
    images = len({item.image for item in key.items})
    return Scores(
        sensitive=key.sensitive, classes=key.classes, participants=len(answers), images=images, methods=methods
    )


def read_answers(files: Sequence[Path], key: Key, progress: Progress) -> list[Answers]:
    """The last that each participant saved. A file that does not say when goes by the time of its last change."""
    valid: list[tuple[float, Path, Answers]] = []
    problems = [] if files else ["No answer files were given. They are the .json files that the page saves."]
    for file in files:
        try:
            with file.open("rb") as stream:
                sheet = Answers.model_validate_json(stream.read(limits.JSON_BYTES).decode("utf-8-sig", "replace"))
        except ValidationError:
            problems.append(f"{file} is not an answer file as the page saves it. Leave it out.")
            continue
        if sheet.study != key.study:
            problems.append(f"{file} answers another study. Leave it out.")
        elif len(sheet.answers) != len(key.items) or not set(sheet.answers) <= {None, *range(len(key.classes))}:
            problems.append(f"{file} was changed after the page saved it. Have it saved again, or leave it out.")
        else:
            valid.append((sheet.saved.timestamp() if sheet.saved else file.stat().st_mtime, file, sheet))
    refuse(problems)
    last = {sheet.participant: (file, sheet) for _, file, sheet in sorted(valid, key=lambda entry: entry[0])}
    for _, file, sheet in valid:
        later, counted = last[sheet.participant]
        if sheet is not counted:
            fate = (
                "a copy of it, and counts once" if sheet.answers == counted.answers else "earlier, and does not count"
            )
            progress.notice(f"{later} counts. {file} of the same participant is {fate}.")
    return [sheet for _, (_, sheet) in sorted(last.items())]
