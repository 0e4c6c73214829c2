import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import veilset
from veilset.cli.main import main
from veilset.data import generated
from veilset.progress import Progress

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
    threadpool_limits(1)

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test against a real component or on real data is slow."""
    for item in items:
        if {"require", "shared"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


class Heard(Progress):
    def __init__(self):
        self.text = ""

    def tell(self, text):
        self.text += text + "\n"


@pytest.fixture
def heard():
    return Heard()


@dataclass
class Result:
    code: int
    text: str


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return Result(stop.value.code, printed.out + printed.err)

    return run


@pytest.fixture(scope="session")
def require():
    """Skips a test whose real component is not installed. In CI that is a failure."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def no_lpips_download(request):
    """Only where a test may fit images, since it takes seconds to import torch."""

    def unreachable():
        raise OSError

    if all(
        item.path.parent.name in ("audit", "data", "search", "store", "score", "columns")
        for item in request.session.items
    ):
        yield None
        return
    with pytest.MonkeyPatch.context() as patch:
        from veilset.methods.image.attacks import similarity

        real = similarity.load_lpips
        patch.setattr(similarity, "load_lpips", unreachable)
        yield real


@pytest.fixture(scope="session", autouse=True)
def own_cache_and_secret(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VEILSET_CACHE", str(tmp_path_factory.mktemp("cache")))
        secret = tmp_path_factory.mktemp("config") / "secret"
        secret.write_text("5e" * 32)  # a fixed one, so that every run of the tests makes the same draws
        secret.chmod(0o600)
        patch.setenv("VEILSET_SECRET", str(secret))
        yield


@pytest.fixture(scope="session")
def loans():
    return generated.loans().with_row_index("customer")


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Has `work` write its folder once for all workers."""
    root = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def folder(name, work, **arguments):
        with FileLock(root / f"{name}.lock"):
            if not (done := root / f"{name}.done").exists():
                work(**arguments, out=root / name / "run", overwrite=True)
                done.touch()
        return root / name / "run"

    return folder


@pytest.fixture(scope="session")
def table_run(loans, once):
    return once("table", veilset.fit, data=loans, target="repaid", sensitive="sex", id="customer", effort="quick")


@pytest.fixture
def few_attackers(monkeypatch):
    """For tests that are not about the strength of the attack."""
    from veilset.audit import attackers

    for name in set(attackers.ALL) - {*attackers.FAST, attackers.CELLS, attackers.DIGITS, attackers.TEXT}:
        monkeypatch.delitem(attackers.ALL, name)
    monkeypatch.setattr(attackers, "DENSE", (attackers.LINEAR,))
    trees = attackers.models.HistGradientBoostingClassifier

    def few_trees(**options):
        return trees(**options | {"max_iter": 10, "learning_rate": 0.3, "early_stopping": False})

    monkeypatch.setattr(attackers.models, "HistGradientBoostingClassifier", few_trees)
    monkeypatch.setattr("veilset.audit.attackers.informed.MADE_UP_A_ROW", 1)


@pytest.fixture
def brief_search(monkeypatch, few_attackers):
    """For tests that fit a table and are about neither the search for formulas nor the strength of the attack."""
    monkeypatch.setattr("veilset.methods.score.learn.learner.may_interact", lambda rows: False)


@pytest.fixture(scope="session")
def shapes():
    return generated.shapes(2400)


@pytest.fixture(scope="session")
def image_run(shapes, once):
    options = {"effort": "quick", "max_attack_auc": 0.65, "images": veilset.ImageOptions(encoder="small", epochs=6)}
    return once("images", veilset.fit, data=shapes, target="shape", sensitive="colour", **options)


@pytest.fixture(scope="session")
def comparison(once):
    """The arguments that resume a comparison of three methods."""
    arguments = {
        "data": generated.shapes(900, size=16),
        "target": "shape",
        "sensitive": "colour",
        "limits": [0.7],
        "images": veilset.ImageOptions(encoder="small", epochs=3),
        "experiments": veilset.Experiments(["raw", "lp", "auto"]),
    }
    return arguments | {"out": once("comparison", veilset.compare, **arguments)}


@pytest.fixture(scope="session")
def adult_run(shared, once):
    data = shared / "tables/adult.csv"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("veilset.audit.baseline.MOST_CELLS", 100_000)  # the raw data's control on a sample
        return veilset.load(once("adult", veilset.fit, data=data, target="income", sensitive="sex", effort="quick"))


@pytest.fixture(scope="session")
def spark(require):
    require(find_spec("pyspark") and shutil.which("java"), "Java and the spark extra")
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    # Its workers unpickle releases that the tests define.
    session = builder.config("spark.executorEnv.PYTHONPATH", str(Path(__file__).parents[1])).getOrCreate()
    yield session
    session.stop()


@contextmanager
def serving(run, *flags):
    """A real `veilset serve` on a free port of the loopback address."""
    command = [sys.executable, "-m", "veilset", "serve", run, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if "Serving on" in line).split()[-1]
        finally:
            process.terminate()
        assert process.stdout.read() + process.stderr.read() == ""  # nothing about any request is logged


@pytest.fixture(scope="session")
def url(image_run):
    with serving(image_run, "--token", "secret") as address:
        yield address


@pytest.fixture(scope="session")
def columns_run(once):
    from tests.support.surveys import survey

    roles = {"sensitive": "sex", "id": "id", "weight": "weight", "keep": "region"}
    return once("columns", veilset.fit, data=survey(4000), effort="quick", **roles)
