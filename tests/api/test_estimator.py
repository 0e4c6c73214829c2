import html
import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import veilset
from veilset import VeilsetTransformer
from veilset.audit.record import RULES
from veilset.data import generated
from veilset.methods.score.release.formula import Column
from veilset.methods.score.release.recipe import Recipe
from veilset.store import run_folder

LOANS = generated.loans(1500)
X, Y, SEX = LOANS.drop("repaid", "sex"), LOANS["repaid"], LOANS["sex"]

pytestmark = pytest.mark.usefixtures("brief_search")


def test_a_grid_search_routes_the_sensitive_features():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(VeilsetTransformer(effort="quick"), LogisticRegression())
        grid = {"veilsettransformer__max_attack_auc": [0.7]}
        search = GridSearchCV(
            pipeline,
            grid,
            cv=ShuffleSplit(1, test_size=0.3, random_state=0),
            scoring="roc_auc",
            refit=False,
            error_score="raise",
        )
        search.fit(X.to_pandas(), Y.to_pandas(), sensitive_features=SEX.to_pandas())
    assert search.cv_results_["mean_test_score"].min() > 0.7


def test_polars_in_and_any_container_out_also_after_pickling():
    fitted = clone(VeilsetTransformer(0.7, effort="quick")).fit(LOANS.drop("repaid"), Y, sensitive_features=SEX)
    assert "sex" not in fitted.run_.recipe.inputs
    expected = veilset.apply(fitted.run_, X)
    restored = pickle.loads(pickle.dumps(fitted))
    assert list(restored.get_feature_names_out()) == expected.columns
    assert (restored.set_output(transform="polars").transform(LOANS.drop("repaid")) == expected).to_numpy().all()
    assert list(restored.set_output(transform="pandas").transform(LOANS.drop("repaid").to_pandas())) == expected.columns
    assert html.escape(restored.run_.report()) in restored.run_._repr_html_()
    assert repr(restored.run_).startswith(restored.run_.verdict)


def test_numpy():
    x = X.select("debt", "income", "late_payments", "hours").to_numpy()
    released = VeilsetTransformer(0.7, effort="quick", random_state=np.random.RandomState(0)).fit_transform(
        x, Y.to_numpy(), sensitive_features=SEX.to_numpy()
    )
    assert abs(np.corrcoef(released[:, 0], Y == "yes")[0, 1]) > 0.35
    with pytest.raises(veilset.InputError, match="sensitive_features"):
        VeilsetTransformer().fit(x, Y)


class OnTinyData(VeilsetTransformer):
    """scikit-learn's checks pass no sensitive features and a few rows, so a fixed recipe takes the search's place."""

    def fit(self, X, y):
        return super().fit(X, y, sensitive_features=None if y is None else np.zeros(len(np.asarray(y))))

    def _fit_run(self, frame, target, sensitive, group):
        from tests.store.test_run_folder import GOLDEN

        first = frame.columns[0]
        recipe = Recipe(inputs={first: "number"}, outputs={"score": Column(column=first)})
        files = {
            run_folder.RECIPE: recipe.to_json().encode(),
            run_folder.PROFILE: b'{"profiles": [{"histograms": []}]}',
        }
        run = veilset.load(GOLDEN / "format1-table").with_files(files)
        return run.with_audit(run.audit.model_copy(update={"verdict": "PASS", "rules": RULES}))


CHECKS = {  # the transformer does not take part in the array API
    check.func.__name__ + str(i): (estimator, check)
    for i, (estimator, check) in enumerate(estimator_checks.estimator_checks_generator(OnTinyData()))
    if "array_api" not in check.func.__name__
}


@pytest.mark.parametrize(("estimator", "check"), CHECKS.values(), ids=CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "dataframe_column_names_consistency",
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_checks_of_names_and_containers(check):
    getattr(estimator_checks, f"check_{check}")("OnTinyData", OnTinyData())
