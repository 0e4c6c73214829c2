import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from tests.methods.columns.test_analyses import PEOPLE, table
from veilset.errors import InputError
from veilset.methods.columns.fidelity.named import NamedModel


def compared(formula, before=PEOPLE, after=None):
    return NamedModel(formula, table(before)).compared_with(table(before if after is None else after))


def values(regression):
    return [term.before.value for term in regression.terms]


def test_a_named_regression_is_linear_or_logistic_and_weighted():
    weights, halved = np.random.default_rng(0).gamma(3, size=3000), PEOPLE.with_columns(pl.col("net pay") / 2)
    linear = compared("`net pay` ~ age + job", after=halved)
    assert [term.name for term in linear.terms] == ["age", "job[T.nurse]", "job[T.pilot]"]
    assert linear.terms[2].before.interval == pytest.approx((14.1, 15.9), abs=0.7)
    assert linear.terms[2].after.value == pytest.approx(linear.terms[2].before.value / 2)
    logistic = NamedModel("smokes ~ np.log(age)", table(PEOPLE, weights)).compared_with(table(PEOPLE.head(0)))
    expected = LogisticRegression(C=np.inf, tol=1e-9).fit(np.log(PEOPLE[["age"]]), PEOPLE["smokes"], weights)
    assert (linear.model, linear.modelled) == ("linear", None)
    assert (logistic.model, logistic.modelled) == ("logistic", "smokes = yes")
    assert logistic.terms[0].before.value == pytest.approx(expected.coef_[0, 0], rel=1e-3)
    assert logistic.terms[0].after is None


def test_an_outcome_of_any_two_values_is_logistic_and_says_which_it_models():
    coded = PEOPLE.with_columns(code=1.0 + (pl.col("smokes") == "yes").cast(float))
    by_code, by_condition = compared("code ~ age", coded), compared("I(smokes == 'yes') ~ age")
    assert (by_code.modelled, by_condition.modelled) == ("code = 2", "smokes == 'yes'")
    assert values(by_code) == values(by_condition) == values(compared("smokes ~ age"))


@pytest.mark.parametrize("name", ["age.years", "C", "1st age", "log"])
def test_a_column_may_have_any_name(name):
    renamed, written = PEOPLE.rename({"age": name}), f"`{name}`" if " " in name else name
    assert values(compared(f"noise ~ {written} + log({written})", renamed)) == values(
        compared("noise ~ age + log(age)")
    )


@pytest.mark.parametrize(
    "terms", ["center(age)", "scale(age)", "I(age > 40)", "poly(age, 2)", "bs(age, df=4)", "age * job", "{age ** 2}"]
)
def test_a_row_with_a_blank_is_left_out(terms):
    blanks = PEOPLE.with_columns(PEOPLE["age"].scatter(range(500), None))
    assert values(compared(f"noise ~ {terms}", blanks)) == pytest.approx(
        values(compared(f"noise ~ {terms}", PEOPLE[500:]))
    )


def test_the_reference_category_can_be_chosen():
    regression = compared("`net pay` ~ C(job, Treatment('pilot'))")
    assert regression.terms[0].name == "C(job, Treatment('pilot'))[T.clerk]"
    assert values(regression) == pytest.approx([-15, -15], abs=2)


def test_a_term_that_separates_the_outcome_has_no_estimate():
    separated = PEOPLE.with_columns(smokes=pl.when(job="pilot").then(pl.lit("no")).otherwise("smokes"))
    age, nurse, pilot = compared("smokes ~ age + job", separated, PEOPLE).terms
    assert pilot.before is None
    assert None not in (age.before, nurse.before, pilot.after)
    assert compared("I(age > 40) ~ age").terms[0].before is None


@pytest.mark.parametrize("formula", ["noise ~ age + job", "smokes ~ log(age - 21) + job"])
def test_the_true_residual_is_orthogonal_to_the_terms(formula):
    true = table(PEOPLE.with_columns(PEOPLE["job"].scatter([3], None)))
    matrix = NamedModel(formula, true).terms_and_residual(true)
    assert matrix.shape == (3000, 5)
    assert np.isnan(matrix[3]).all()
    assert np.nansum(matrix[:, :-1] * matrix[:, -1:], axis=0) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("age + job", "write it like"),
        ("age ~ sex", "no column 'sex'"),
        ("age ~ (job", "cannot be run"),
        ("age ~ I(1)", "cannot be run"),
        ("age ~ .", "cannot be run"),
        ("job ~ age", "two categories"),
        ("noise ~ age + I(2 * age)", "fix each other"),
        ("noise ~ age | job", "random effects"),
        ("noise ~ age + (1 | job)", "random effects"),
        ("noise ~ log(job)", r"log\(job\)"),
        ("noise ~ C(age):C(noise)", "too many categories"),
        ("noise ~ (age + job) ** 99", "too many interactions"),
        ("noise ~ poly(age, 1000000)", "degrees of freedom"),
        ("noise ~ I(age + 9 ** 9 ** 9)", "cannot be run"),
    ],
)
def test_a_bad_formula_names_its_cause(formula, cause):
    with pytest.raises(InputError, match=cause):
        compared(formula)


@pytest.mark.parametrize(
    "program",
    [
        "I(age + ('`' != np.savetxt(FILE, [1]) != '`'))",
        r"I(age + ('\\' != '`' != np.savetxt(FILE, [1]) != '`'))",
        "open(FILE, 'w')",
        "{np.savetxt(FILE, [1])}",
        "I(age.to_csv(FILE))",
        "I([age for log in [np.savetxt] if log(FILE, [1])])",
        "I((lambda log: log(FILE, [1]))(np.savetxt))",
        "I(f'{np.savetxt(FILE, [1])}')",
        "C(job, levels=np.savetxt(FILE, [1]))",
        "C(job, Treatment(np.savetxt(FILE, [1])))",
        "center(age, _state=open(FILE, 'w'))",
    ],
)
def test_a_formula_cannot_run_a_program(program, tmp_path):
    with pytest.raises(InputError):
        compared(f"noise ~ {program}".replace("FILE", f'"{tmp_path / "marker"}"'))
    assert not list(tmp_path.iterdir())
