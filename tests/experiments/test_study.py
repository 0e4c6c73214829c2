import base64
import io
import json
import os
import re
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import veilset
from tests.support import hosting
from veilset import InputError
from veilset.data.formats.pixels import decode
from veilset.data.labels.label import Label
from veilset.experiments import study_scores as study
from veilset.report.study import questions

browser, page = hosting.browser, hosting.page


@pytest.fixture(scope="module")
def kit(comparison, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "study"
    veilset.create_study(comparison["out"], comparison["data"], out=folder, per_class=2)
    page = (folder / "study.html").read_text("utf-8")
    return folder, json.loads((folder / "key.json").read_text("utf-8")), re.findall(r'"(data:image/[^"]+)"', page)


@pytest.fixture
def opened(page, tmp_path):
    """A study of six images that differ."""
    images = np.arange(6, dtype=np.uint8).repeat(16 * 16 * 3).reshape(6, 16, 16, 3)
    (tmp_path / "study.html").write_text(questions("1", "colour", ["red", "blue"], images), "utf-8")
    open_study(page, tmp_path / "study.html")
    return page


def open_study(page, path):
    """With a clock that moves only when a test moves it."""
    page.clock.install(time=1_000)
    page.clock.pause_at(2_000)
    page.goto(path.as_uri())


def choose(page, *names):
    """Returns the images that were judged."""
    seen = []
    for name in names:
        seen.append(page.get_attribute("#picture", "src"))
        page.get_by_role("button", name=name, exact=True).press("Enter")
        page.clock.run_for(400)
    return seen


def save(page):
    if hosting.FIREFOX:
        pytest.skip("Firefox saves the file, but Playwright does not hear of it")
    with page.expect_download() as download:
        page.click("#save")
    return download.value


def answer_file(path, key, **changes):
    answers = {"study": key["study"], "participant": path.stem, "answers": [item["truth"] for item in key["items"]]}
    path.write_text(json.dumps(answers | changes))
    return path


@pytest.mark.slow
def test_the_sample_is_balanced_and_the_key_is_true(kit, comparison):
    _, key, pictures = kit
    items = pl.DataFrame(key["items"])
    assert key["methods"] == ["raw images", "LP", "veilset, limit 0.7"]
    assert items.group_by("method", "truth").len()["len"].to_list() == [2] * 3 * len(key["classes"])
    assert not items["method"].is_sorted()
    colour_of = {decode(image).tobytes(): colour for image, colour in comparison["data"]["image", "colour"].iter_rows()}
    for item, picture in zip(key["items"], pictures, strict=True):
        pixels = Image.open(io.BytesIO(base64.b64decode(picture.split(",")[1]))).tobytes()
        assert colour_of.get(pixels) == (None if item["method"] else key["classes"][item["truth"]])


@pytest.mark.slow
def test_the_page_depends_on_nothing_but_its_pictures(kit):
    folder, key, pictures = kit
    images = np.stack([Image.open(io.BytesIO(base64.b64decode(picture.split(",")[1]))) for picture in pictures])
    assert (folder / "study.html").read_text("utf-8") == questions(key["study"], "colour", key["classes"], images)


@pytest.mark.slow
def test_scripted_answers_in_the_browser_are_scored_by_method(kit, browser, cli, tmp_path):
    folder, key, pictures = kit
    method_of = dict(zip(pictures, key["items"], strict=True))
    orders = []
    for _ in range(2):
        page, requests, seen = browser.new_context(offline=True, viewport=hosting.PHONE).new_page(), [], []
        page.on("request", lambda request, requests=requests: requests.append(request))
        open_study(page, folder / "study.html")
        choose(page, "cannot judge")
        page.click("#back")
        for _ in pictures:
            seen.append(page.get_attribute("#picture", "src"))
            item = method_of[seen[-1]]
            right, wrong = key["classes"][item["truth"]], key["classes"][item["truth"] - 1]
            choose(page, (right, wrong, "cannot judge")[item["method"]])
        download = save(page)
        download.save_as(tmp_path / "answers" / download.suggested_filename)
        assert sorted(seen) == sorted(pictures)
        assert {request.url.split(":")[0] for request in requests} <= {"file", "data", "blob"}
        orders.append(seen)
    assert orders[0] != orders[1]

    result = cli("study", "score", folder, tmp_path / "answers", "--out", tmp_path / "scores")
    assert (result.code, "Participants: 2" in result.text) == (0, True)
    scores = pl.read_csv(tmp_path / "scores/scores.csv")
    assert scores["correct", "wrong", "cannot_judge"].to_numpy().tolist() == np.eye(3).tolist()
    assert 0.5 < scores["correct_low"][0] < 0.9
    assert "<img" in (tmp_path / "scores/report.html").read_text("utf-8")


def test_a_reload_goes_on_where_it_was(opened):
    seen = choose(opened, "red", "red", "cannot judge")
    coming = opened.get_attribute("#picture", "src")
    opened.reload()
    assert (opened.inner_text("#place"), opened.get_attribute("#picture", "src")) == ("3 of 6 answered", coming)
    seen += choose(opened, "blue", "blue", "blue")
    answers = json.loads(save(opened).path().read_text())["answers"]
    assert [answers[opened.evaluate("pictures").index(one)] for one in seen] == [0, 0, None, 1, 1, 1]


def test_a_double_click_a_double_tap_and_a_held_key_give_one_answer_each(opened):
    opened.dblclick("#unsure")
    assert opened.inner_text("#place") == "1 of 6 answered"
    opened.clock.run_for(400)
    opened.locator("#unsure").evaluate(  # iOS reports each tap as a first click
        "button => [1, 1].forEach((detail) => button.dispatchEvent(new MouseEvent('click', { detail })))"
    )
    assert opened.inner_text("#place") == "2 of 6 answered"
    for _ in range(4):
        opened.clock.run_for(400)
        opened.keyboard.down("Enter")
    assert opened.inner_text("#place") == "3 of 6 answered"


def test_enter_twice_is_one_answer_and_six_slow_clicks_are_six(opened):
    for _ in range(2):
        opened.press("#unsure", "Enter")
        opened.clock.run_for(60)
    assert opened.inner_text("#place") == "1 of 6 answered"
    opened.evaluate("update(fresh())")
    for count in range(1, 7):  # a browser counts them as one series
        opened.clock.run_for(430)
        opened.dispatch_event("#unsure", "click", {"detail": count})
    assert opened.inner_text("#place") == "6 of 6 answered"


def test_a_download_may_have_failed_so_starting_anew_asks_first(opened):
    choose(opened, *["red"] * 6)
    name, asked = save(opened).suggested_filename, []
    assert opened.inner_text("#saved") == f"Look for {name} among your downloads. If it is not there, save again."
    opened.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    opened.click("#anew")
    assert name in asked[0] and opened.inner_text("#place") == "6 of 6 answered"


def test_going_back_shows_the_choices_and_saving_names_the_file(opened):
    names = ["red", "blue", "cannot judge", "blue", "red", "red"]
    choose(opened, *names)
    for name in names[:0:-1]:
        opened.click("#back")
        assert opened.get_by_role("button", pressed=True).all_text_contents() == [name]
    assert opened.inner_text("#place") == "6 of 6 answered. This is image 2."
    for _ in range(5):
        opened.click("#forward")
    first = save(opened).suggested_filename
    assert first in opened.inner_text("#saved")

    opened.once("dialog", lambda dialog: dialog.accept())
    opened.click("#anew")
    assert opened.get_by_role("button", pressed=True).count() == 0
    choose(opened, *names)
    assert (opened.inner_text("#saved"), save(opened).suggested_filename == first) == ("", False)


def test_class_names_stay_text_and_a_browser_without_storage_is_told(page):
    name = "</script><script>document.title = 'ran'</script>"
    page.set_content(questions("1", name, [name, "b"], np.zeros((2, 16, 16, 3), np.uint8)))
    assert page.locator("#choices button").all_text_contents() == [name, "b", "cannot judge"]
    assert page.title() == "A study of images"
    choose(page, "b")
    assert (page.inner_text("#place"), page.is_visible("#unstored")) == ("1 of 2 answered", True)


@pytest.mark.slow
def test_answer_files_that_do_not_belong_are_named_all_at_once(kit, tmp_path, heard):
    folder, key, _ = kit
    good = answer_file(tmp_path / "good.json", key)
    assert (
        veilset.score_study(folder, [good, shutil.copy(good, tmp_path / "copy.json")], progress=heard).participants == 1
    )
    assert "counts once" in heard.text
    answer_file(tmp_path / "other.json", key, study="0")
    answer_file(tmp_path / "short.json", key, answers=[0])
    answer_file(tmp_path / "range.json", key, answers=[99] * len(key["items"]))
    (tmp_path / "junk.json").write_bytes(b"\xff[")
    with pytest.raises(InputError) as error:
        veilset.score_study(folder, tmp_path)
    assert re.findall(r"(\w+)\.json", str(error.value)) == ["junk", "other", "range", "short"]
    with pytest.raises(InputError, match="No answer files"):
        veilset.score_study(folder, folder)


@pytest.mark.parametrize("times", [("2031-01-02T00:00:00Z", "2031-01-01T00:00:00Z"), (None, None)])
def test_a_participants_later_file_counts(tmp_path, heard, times):
    key = study.Key(
        study="1", sensitive="", classes=["a", "b"], methods=["one"], items=[study.Item(method=0, image=0, truth=0)]
    )
    (tmp_path / "key.json").write_text(key.model_dump_json())
    later = answer_file(tmp_path / "answers (1).json", key.model_dump(), participant="p", saved=times[0])
    earlier = answer_file(tmp_path / "answers.json", key.model_dump(), participant="p", saved=times[1], answers=[1])
    os.utime(later if times[0] else earlier, (1e9, 1e9))
    scores = veilset.score_study(tmp_path, tmp_path / "answers*.json", progress=heard)
    assert (scores.participants, scores.methods[0].correct.share) == (1, 1)
    assert f"{later} counts. {earlier} of the same participant is earlier" in heard.text


def test_answers_in_subfolders_count_and_a_file_that_is_passed_over_is_named(tmp_path, heard):
    item = study.Item(method=0, image=0, truth=0)
    key = study.Key(study="1", sensitive="", classes=["a", "b"], methods=["raw"], items=[item])
    (tmp_path / "key.json").write_text(key.model_dump_json())
    (tmp_path / "week [1]/monday").mkdir(parents=True)
    for name in ("ann.json", "week [1]/bo.JSON", "week [1]/monday/cy.json", "week [1]/di.json.txt"):
        answer_file(tmp_path / name, key.model_dump())
    (tmp_path / "week [1]/._bo.json").write_bytes(b"\0\5")  # macOS leaves these in archives
    for _ in range(2):  # the second time, the first scores lie among the answers
        scores = veilset.score_study(tmp_path, tmp_path, out=tmp_path / "scores", overwrite=True, progress=heard)
        assert scores.participants == 3
    assert "di.json.txt" in heard.text
    assert "scores" not in heard.text.replace(str(tmp_path), "")


@pytest.mark.slow
def test_a_study_needs_the_comparisons_own_images(comparison, cli, tmp_path):
    comparison["data"].reverse().write_parquet(other := tmp_path / "other.parquet")
    result = cli("study", "create", comparison["out"], other, "--out", tmp_path / "study")
    assert (result.code, "not the images and labels" in result.text) == (2, True)
    assert "no protocol.json" in cli("study", "create", tmp_path, other, "--out", tmp_path / "study").text
    assert list(tmp_path.iterdir()) == [other]


def test_only_recognised_images_are_drawn(heard):
    label, rng = Label("label", ("a", "b", "c"), np.arange(90) % 3), np.random.default_rng(0)
    recognised = np.array([0, 3, 6, 9, 12, 1, 4, 7])
    sample = study.balanced_sample(label, recognised, None, rng, heard)
    assert (sorted(sample["b"]), len(sample["a"]), set(sample["a"]) <= set(recognised)) == ([1, 4, 7], 3, True)
    assert "none of their images right: 'c'" in heard.text
    with pytest.raises(InputError, match="only 3 images of 'b'"):
        study.balanced_sample(label, recognised, 4, rng, heard)


def test_intervals_hold_although_answers_cluster_by_person_and_by_image():
    rng, items = np.random.default_rng(0), [study.Item(method=0, image=i, truth=0) for i in range(30)]
    key = study.Key(study="", sensitive="", classes=["a", "b"], methods=["one"], items=items)
    held = 0
    for _ in range(60):
        wrong = rng.normal(size=(20, 1)) + rng.normal(size=30) + rng.normal(size=(20, 30)) > 0
        answers = [study.Answers(study="", participant="", answers=row) for row in wrong.astype(int).tolist()]
        low, high = study.score(key, answers).methods[0].correct.interval
        held += low <= 0.5 <= high
        assert high - low < 0.45
    assert held >= 54
