"""Fit a recipe, save it, load it again, and audit what the loaded one releases."""

from dataclasses import asdict

import polars as pl

from veilset.audit import alternatives, attack
from veilset.audit.leakage import Extras, audit_release
from veilset.audit.proxies import proxies
from veilset.audit.record import Audit
from veilset.audit.utility import utility
from veilset.audit.views import Views
from veilset.data.kinds import Reader
from veilset.data.roles import Roles
from veilset.progress import Notices, Progress
from veilset.release import store
from veilset.release.describe import describe
from veilset.release.profile import profile_of
from veilset.release.recipe import Recipe
from veilset.settings import ReadOptions, Settings
from veilset.workflows.learn_recipe import learn_as_published, learn_recipes
from veilset.workflows.prepare_table import PreparedTable, prepare_table
from veilset.workflows.questions import as_attackers_see_it, warn_of_surroundings, warn_of_target
from veilset.workflows.run import Run, finish

PROXIES_DROPPED = 5


def fit_table(frame: pl.DataFrame, roles: Roles, settings: Settings, options: ReadOptions, listener: Progress) -> Run:
    progress = Notices(listener)
    table = prepare_table(frame, roles, settings, options, progress)
    warn_of_target(table.seen.question, progress)
    if settings.method == "paper":
        recipe = learn_as_published(table, settings, progress)
    else:
        ((recipe, choice),) = learn_recipes(table, settings, [settings.max_attack_auc], progress)
        for notice in choice.notices(settings.max_attack_auc):
            progress.notice(notice)

    files = {store.RECIPE: recipe.to_json().encode()}
    recipe = store.Stored("table", files).parse(store.RECIPE, Recipe)
    typed = Reader(options, dict(table.spellings)).read(frame, recipe.inputs)
    audit = _audit(as_attackers_see_it(recipe.release(frame, typed)[recipe.columns], options), table, progress)
    ids = [frame[name] for name in recipe.ids]
    warn_of_surroundings(ids, table.question, progress)
    audit.release = describe(recipe).model_dump()
    audit.settings = asdict(settings)
    files[store.PROFILE] = profile_of(typed, table.spellings, ids).model_dump_json().encode()
    return finish("table", files, audit, progress.texts)


def _audit(released: pl.DataFrame, table: PreparedTable, progress: Progress) -> Audit:
    question, raw = table.question, table.typed[sorted(table.inputs)]
    views, split, seed = Views(raw), question.split, question.seed
    attacked = {
        label.name: attack.attack(views, label, split, seed)
        for label in progress.track(question.sensitive, "Attacking the raw data")
    }
    audit = audit_release(
        released, question, Extras(raw={name: one.estimate for name, one in attacked.items()}), progress
    )

    before = {label.name: utility(views, label, split, seed) for label in question.targets}
    for name, after in audit.utility.items():
        after.raw_score, after.raw_accuracy = before[name].score, before[name].accuracy
    for label in question.sensitive:
        audit.sensitive[label.name].proxies = proxies(raw, label, split)
    strengths, count = [leak.proxies for leak in audit.sensitive.values()], min(PROXIES_DROPPED, raw.width // 2)
    others = dict([alternatives.without_proxies(raw, strengths, count)] if count else [])
    others[alternatives.SCORE_ALONE] = alternatives.model_scores(views, question)
    audit.alternatives = [
        alternatives.point(alternatives.DELETED, list(before.values()), list(attacked.values())),
        *(
            alternatives.measure(*item, question)
            for item in progress.track(others.items(), "Measuring alternatives", len(others))
        ),
    ]
    return audit
