"""The pages, read in a real browser. The adapted model here calls dim red 'road', and the source 'dark'."""

import base64
import csv
import io
import json
import shutil
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from safetensors.torch import load_file, save_file

from support.graphs import write_onnx
from support.painted import save, stripes, unchanged_run
from urma import benchmarks, cli
from urma.benchmarks import measure
from urma.benchmarks.report import charts, history
from urma.benchmarks.report.findings import ends
from urma.data.labels import paint
from urma.export import export
from urma.runs.folder import open_run

NAMES = (
    '<script>alert("road")</script>',
    "=cmd|' /C calc'!A0",
    "Straße 道路 \\| *a* `b` [c](d) ![e](f) &amp; {{ 7 * 7 }};@SUM(1)",
    "W" * 300,
)
ROAD, DARK, SKY, TRAM, DIM = range(5)
COLOURS = (255, 0, 0), (0, 0, 0), (0, 0, 255), (255, 255, 255), (120, 0, 0)
CITY = "+Zürich <img src=x onerror=alert(1)> #1|%41"
FRAME = "<b onmouseover='x'>&lt;" + "f" * 150

bench = partial(benchmarks.bench, memory=False, device="cpu", backend="onnxruntime")


def write_classes(path, names, colours):
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ((at, name, *colours[at]) for at, name in enumerate(names))
        csv.writer(file).writerows([("id", "name", "red", "green", "blue"), *rows])
    return path


def write_city(city, dim_rows, truth=ROAD, labels=True):
    """A frame for each number: that many rows of its second stripe are dim, and the rest are sky."""
    for at, rows in enumerate(dim_rows):
        seen, true = stripes(ROAD, SKY, DARK, TRAM), stripes(ROAD, SKY, DARK, 255)
        seen[:rows, 4:8], true[:rows, 4:8] = DIM, truth[at] if isinstance(truth, list) else truth
        save(city / f"images/test/{FRAME}{rows:02}.png", paint(seen, COLOURS))
        if labels:
            save(city / f"labels/test/{FRAME}{rows:02}.png", true)


@pytest.fixture(scope="module", autouse=True)
def few_timed_calls():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "MAX_CALLS", 2)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    save(folder / "data/home/images/train/a.png", paint(stripes(0, 1, 2, 3), COLOURS))
    run = unchanged_run(folder, write_classes(folder / "classes.csv", NAMES, COLOURS), "home")
    weights = load_file(run.adapted_weights)
    weights["network.head.bias"][ROAD] += 0.2
    save_file(weights, run.adapted_weights)
    signs = {"agreement": 80.0, "stability": 60.0, "shares": [25] * 4}
    checks = [{"step": step, "rating": rating, **signs} for step, rating in ((None, 50), (10, 77), (20, 66))]
    run.update(steps=20, verdict=run.record["verdict"] | {"outcome": "better", "step": 10, "checks": checks})
    for step in 10, 20:
        run.log_step(step, loss=1 / step, uncertainty=0.1 / step)
    export(run)
    return run


@pytest.fixture(scope="module")
def report(original):
    data = Path(original.record["data"])
    write_city(data / CITY, range(1, 13))
    write_city(data / "worse", [4, 5, 6], truth=DARK)
    write_city(data / "mixed", [4, 5, 6, 7], truth=[ROAD, DARK, DARK, ROAD])
    write_city(data / "single", [8])
    write_city(data / "unlabelled", range(8), labels=False)
    (data / "unlabelled/images/test/broken.png").touch()
    return bench(original, city=[CITY, "worse", "mixed", "single", "unlabelled"])


@pytest.fixture
def run(original, report, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "run", ignore=shutil.ignore_patterns("bench"))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def visit(browser):
    """Opens a page, and holds it to what every page must do."""
    page, trouble, asked = browser.new_page(offline=True), [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: asked.append(request.url))

    def visit(path):
        trouble.clear(), asked.clear()
        page.goto(path.resolve().as_uri())
        for width in 390, 800, 1366:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert trouble == []
        assert [url for url in asked if not url.startswith("data:")] == [page.url]
        assert page.locator("script, [onerror], [onmouseover], img:not([src^='data:'])").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    return visit


def cells(page, rows):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()).filter(Boolean))"
    return page.locator(rows).evaluate_all(script)


def shown(page):
    """The number that ends each frame's name, by gallery."""
    galleries = page.locator(".gallery").all()
    names = [gallery.locator("figcaption bdi").all_inner_texts() for gallery in galleries]
    return [[int(name.removeprefix(FRAME).removesuffix(".png")) for name in some] for some in names]


def pictures(page):
    """Those of the first frame."""
    sources = page.locator(".gallery figure").first.locator("img").evaluate_all("all => all.map(x => x.src)")
    return [
        np.array(Image.open(io.BytesIO(base64.b64decode(x.split(",")[1]))).convert("RGBA")) for x in sources
    ]


def test_the_page_gives_the_verdict_and_every_class_and_keeps_names_as_text(report, visit):
    page, gain = visit(report.page(CITY)), report.gain(CITY)
    assert page.inner_text("h1") == f"The adapted model is better in {CITY}"
    # 312 dim pixels are road, beside 768 that are plainly road and 768 that are dark.
    assert cells(page, "#classes tbody tr") == [
        [NAMES[0], "46.9%", "71.1", "100.0", "+28.9", "83.1 → 100.0"],
        [NAMES[1], "33.3%", "71.1", "100.0", "+28.9", "83.1 → 100.0"],
        [NAMES[2], "19.8%", "100.0", "100.0", "+0.0", "100.0 → 100.0"],
        [NAMES[3], "0.0%", "-", "-", "-", "- → -"],
        ["Mean", "80.7", "100.0", "+19.3", "88.7 → 100.0"],
    ]
    verdict = page.inner_text("#verdict")
    assert f"{gain.low:+.1f} to {gain.high:+.1f}, which excludes zero" in verdict
    assert "frames of a video make it too narrow" in verdict
    assert "generated" not in verdict
    assert page.inner_text(".file") == "export/model.onnx"
    assert cells(page, ".matrix tr:nth-child(2)") == [[NAMES[0], "71", "29"], [NAMES[0], "100"]]
    assert page.locator("#speed circle").count() == len(cells(page, "#speed tbody tr")) == 3
    assert cells(page, "#run .marked") == [["Step 10 chosen", "77.0", "80.0", "60.0"]]
    assert page.locator("#run figure h3").all_inner_texts() == ["Total loss", "Uncertainty loss"]


def test_the_frames_at_both_ends_are_shown_in_four_columns(report, visit):
    page = visit(report.page(CITY))
    assert shown(page) == [[12, 11, 10, 9, 8], [1, 2, 3, 4, 5]]
    image, truth, source, adapted = pictures(page)
    assert image[4, 14, :3].min() > 200
    assert [tuple(picture[0, 5, :3]) for picture in (truth, source, adapted)] == [
        COLOURS[at] for at in (0, 1, 0)
    ]
    assert (truth[0, 15, 3], truth[0, 9, 3]) == (0, 255)  # what is ignored differs from a black class


def test_the_page_follows_a_dark_screen_and_prints_on_white(report, visit):
    page, colours = visit(report.page(CITY)), []
    for scheme, media in ("dark", "screen"), ("dark", "print"), ("light", "screen"):
        page.emulate_media(color_scheme=scheme, media=media)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colours[0] != colours[1] == colours[2] == "rgb(255, 255, 255)"


@pytest.mark.parametrize(
    ("city", "words", "frames"),
    [
        ("worse", ["is worse in", "Keep it", f"IoU fell for {NAMES[0]} (−23.8)"], [[4, 5], [6]]),
        ("mixed", ["cannot tell", "includes zero. The change may be chance"], [[7, 4], [6, 5]]),
        ("single", ["cannot tell", "One frame gives no interval"], [[8]]),
    ],
)
def test_a_loss_or_a_doubt_is_said_plainly(report, visit, city, words, frames):
    page = visit(report.page(city))
    assert [word for word in words if word not in page.inner_text("#verdict")] == []
    assert shown(page) == frames


def test_a_city_with_no_labels_shows_disagreement_and_shares(report, visit):
    page = visit(report.page("unlabelled"))
    assert "5.5% of the pixels" in page.inner_text("h1")  # 112 dim pixels in 8 frames
    assert shown(page) == [[7, 6, 5, 4, 3]]
    assert cells(page, ".classes tbody tr")[:2] == [
        [NAMES[0], "25.0", "30.5", "+5.5"],
        [NAMES[1], "30.5", "25.0", "−5.5"],
    ]
    assert cells(page, ".brief tbody tr") == [[NAMES[1], NAMES[0], "5.47%"]]


def test_report_json_holds_each_citys_own_gain_or_disagreement(report):
    scored, single, unscored = (
        json.loads(report.path(x).read_text()) for x in (CITY, "single", "unlabelled")
    )
    (gain,), (differing,) = scored["gains"], unscored["disagreements"]
    assert gain["low"] < gain["points"] == pytest.approx(200 * 312 / 1080 / 3)
    assert gain["points"] < gain["high"]
    assert (single["gains"][0]["low"], scored["disagreements"], unscored["gains"]) == (None, [], [])
    assert (differing["frames"], differing["percent"]) == (8, 100 * 112 / 2048)
    assert differing["adapted_shares"][NAMES[0]] == 25 + differing["percent"]


def test_the_table_of_cities_links_to_each(report, visit):
    page = visit(report.table(".html"))
    assert page.inner_text("h1") == "The adapted model is better in 1 of 4 scored cities, and worse in 1"
    assert cells(page, ".paper tr")[:3] == [
        ["City", "Model", *NAMES, "mIoU"],
        [CITY, "source", "71.1", "71.1", "100.0", "-", "80.7"],
        ["adapted", "100.0", "100.0", "100.0", "-", "100.0"],
    ]
    page.get_by_role("link", name=CITY).click()
    assert page.inner_text("h1").endswith(CITY)


def test_no_cell_of_the_csv_starts_a_formula(report):
    text = report.table(".csv").read_text(encoding="utf-8-sig")
    header, source, *others = csv.reader(io.StringIO(text))
    assert header == [
        "city",
        "model",
        NAMES[0],
        f"'{NAMES[1]}",
        NAMES[2].replace("@", "'@"),
        NAMES[3],
        "mIoU",
    ]
    assert source == [f"'{CITY}", "source", "71.11", "71.11", "100.00", "", "80.74"]
    assert len(others) == 9


def test_the_markdown_table_renders_to_the_names_as_plain_text(report):
    tokens = MarkdownIt().enable("table").parse(report.table(".md").read_text(encoding="utf-8"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for parts in inline for part in parts} == {"text"}
    texts = ["".join(part.content for part in parts) for parts in inline]
    assert texts[:10] == ["city", "model", *NAMES, "mIoU", CITY, "source", "71.1"]


def test_the_terminal_ends_with_the_page_of_all_cities(run, capsys):
    assert (
        cli.main(["bench", str(run), "--city=single", "--city=mixed", "--no-memory", "--backend=onnxruntime"])
        == 0
    )
    printed = capsys.readouterr().out
    assert "includes zero" in printed
    assert printed.endswith(f"Wrote {run / 'bench/cities.html'}\n")


def test_a_mapping_joins_classes_in_the_table_the_matrix_and_the_pictures(run, tmp_path, visit):
    with (tmp_path / "map.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(NAMES[0], "a"), (NAMES[2], "a"), (NAMES[1], "void"), (NAMES[3], "void"), ("void", "b")]
        csv.writer(file).writerows([("model", "labels"), *rows, (NAMES[0], "c")])
    theirs = write_classes(tmp_path / "theirs.csv", "abc", [(1, 2, 3), (4, 5, 6), (7, 8, 9)])
    report = bench(run, city="single", mapping=tmp_path / "map.csv", label_classes=theirs)
    page = visit(report.page("single"))
    assert cells(page, "#classes tbody tr")[0] == [
        "a + c",
        "100.0%",
        "75.0",
        "100.0",
        "+25.0",
        "85.7 → 100.0",
    ]
    assert cells(page, ".matrix tr")[:2] == [["a + c", "any other"], ["a + c", "75", "25"]]
    assert "75.0 → 100.0" in page.inner_text("figcaption")
    _, truth, source, _ = pictures(page)
    assert (tuple(truth[15, 5]), tuple(source[15, 5]), source[0, 5, 3]) == ((1, 2, 3, 255), (1, 2, 3, 255), 0)


def test_a_run_that_hands_back_its_source_and_has_no_export_claims_no_change(run, visit):
    shutil.rmtree(run / "export")
    weights = load_file(run / "adapted.safetensors")
    weights["network.head.bias"] = load_file(run / "source.safetensors")["head.bias"]
    save_file(weights, run / "adapted.safetensors")
    kept = open_run(run)
    kept.update(verdict=kept.record["verdict"] | {"outcome": "source", "step": None})
    report = bench(run, city=["worse", "unlabelled"])
    assert "guard kept the source model" in visit(report.page("unlabelled")).inner_text("h1")
    text = visit(report.page("worse")).inner_text("main")
    assert "guard kept the source model" in text
    assert "urma export" in text.partition("Each class")[0]
    assert "improved" not in text


def test_a_training_run_has_no_before(run, visit):
    shutil.rmtree(run / "export")
    open_run(run).update(command="train", verdict=None)
    page = visit(bench(run, city="mixed").page("mixed"))
    assert "this run trained a model" in page.inner_text("#verdict")
    assert (shown(page), len(pictures(page))) == ([[5, 6], [7, 4]], 3)


def test_a_bare_file_has_no_before_and_no_history(run, cwd, visit):
    report = bench(run / "export/model.onnx", city=["mixed", "unlabelled"])
    page = visit(report.page("mixed"))
    assert page.inner_text("h1") == f"The adapted model scores {report.rows[0].miou:.1f} mIoU in mixed"
    assert (page.locator("#run").count(), report.gains) == (0, ())
    assert len(pictures(visit(report.page("unlabelled")))) == 2
    assert len(cells(visit(report.table(".html")), ".paper tr")) == 2
    foreign = bench(write_onnx(cwd / "a.onnx", None), city="mixed", data=open_run(run).record["data"])
    assert "does not name its classes" in visit(foreign.page("mixed")).inner_text("#verdict")


@pytest.mark.parametrize("count", [2, 255])
def test_any_number_of_classes_and_large_frames_give_a_small_page(tmp_path, visit, count):
    colours = [(at % 8 * 32, at // 8 % 8 * 32, at // 64 * 64) for at in range(count)]
    labels = (np.arange(256).reshape(16, 16) % count).astype(np.uint8).repeat(50, 0).repeat(50, 1)
    for kind, pixels in ("images/train", paint(labels, colours)), ("labels/test", labels):
        save(tmp_path / f"data/town/{kind}/a.png", pixels)
    shutil.copytree(tmp_path / "data/town/images/train", tmp_path / "data/town/images/test")
    run = unchanged_run(tmp_path, write_classes(tmp_path / "c.csv", map(str, range(count)), colours), "town")
    path = bench(run, city="town").page("town")
    page = visit(path)
    assert len(cells(page, "#classes tbody tr")) == count + 1
    assert len(cells(page, ".matrix tr")) == min(count, 20) + 1
    assert {picture.shape[:2] for picture in pictures(page)} == {(400, 400)}
    assert path.stat().st_size < 400_000


@pytest.mark.parametrize("count", range(1, 13))
def test_no_frame_is_at_both_ends(count):
    first, last = ends(list(range(count)))
    assert len({*first, *last}) == len(first) + len(last) == min(count, 10)
    assert (first[0], last[:1]) == (0, [count - 1] * (count > 1))


def test_a_long_or_damaged_log_gives_a_short_curve(run):
    lines = [json.dumps({"step": step, "loss": 2.0}) for step in range(5000)]
    (run / "metrics.jsonl").write_text("\n".join([*lines, '{"step": 1, "loss": NaN}', "[]", "7", '{"ste']))
    (curve,) = history.read_history(open_run(run)).losses.values()
    assert (len(curve), {value for _, value in curve}) == (history.MOST_POINTS, {2})


@pytest.mark.parametrize("values", [[0], [5, 5], [-0.3, 17], [0, 1e-7], [99.2, 100], [0, 8000]])
def test_an_axis_takes_in_its_values_with_a_few_even_ticks(values):
    axis = charts.axis(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 3 <= len(axis.ticks) <= 8
    assert np.ptp([axis.at(high) - axis.at(low) for low, high in pairwise(axis.ticks)]) < 0.02
