import io
import struct
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import Image

from veilset import InputError, ReadOptions
from veilset.data import pixels
from veilset.data.image_sets import open_images
from veilset.data.roles import Roles

RAMP = np.linspace(20, 235, 48)
UPRIGHT = np.stack(np.broadcast_arrays(RAMP[:, None], RAMP[None, :], 90), axis=2).astype(np.uint8)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def read(content):
    return pixels.square(pixels.decode(content), 48).astype(int)


def turned():
    exif = Image.Exif()
    exif[274] = 6
    return saved(Image.fromarray(UPRIGHT).rotate(90), "JPEG", exif=exif, quality=95)


COLOURED = {
    "EXIF rotation": turned,
    "palette": lambda: saved(Image.fromarray(UPRIGHT).quantize(), "PNG"),
    "CMYK": lambda: saved(Image.fromarray(UPRIGHT).convert("CMYK"), "JPEG", quality=95),
    "WebP": lambda: saved(Image.fromarray(UPRIGHT), "WEBP", lossless=True),
    "HEIC": lambda: saved(Image.fromarray(UPRIGHT), "HEIF", quality=90),
    "larger": lambda: saved(Image.fromarray(UPRIGHT).resize((200, 200)), "PNG"),
    "wider": lambda: saved(Image.fromarray(np.pad(UPRIGHT, ((0, 0), (9, 9), (0, 0)))), "PNG"),
}


@pytest.mark.parametrize("name", COLOURED)
def test_the_same_picture_saved_another_way(name):
    assert np.abs(read(COLOURED[name]()) - UPRIGHT).mean() < 4


@pytest.mark.parametrize("grey", [UPRIGHT[:, :, 0], UPRIGHT[:, :, 0].astype(np.uint16) * 257])
def test_greyscale_of_8_and_16_bits(grey):
    assert (read(saved(Image.fromarray(grey), "PNG")) == UPRIGHT[:, :, :1]).all()


def test_hidden_pixels_stay_hidden():
    assert (read(saved(Image.fromarray(np.dstack([UPRIGHT, np.zeros((48, 48), np.uint8)])), "PNG")) == 255).all()
    palette = Image.fromarray(UPRIGHT).quantize(4)
    hidden = np.asarray(palette) == 2
    assert ((read(saved(palette, "PNG", transparency=2)) == 255).all(axis=2) == hidden).all()


def test_too_many_pixels_are_refused_from_the_header():
    content = saved(Image.new("L", (1, 1)), "PNG")
    for side in (13_200, 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
        with pytest.raises(InputError, match="more than 170,000,000 pixels"):
            pixels.decode(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def put(root, shades):
    for name, shade in shades.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8 + shade, 20), shade).save(root / name, "PNG")


def shades_of(data, heard, roles=(), **options):
    source = open_images(data, Roles(roles[:1], roles[1:]), ReadOptions())
    squares = pixels.squares(source, 16, heard, **{"skip_broken": False} | options)
    return source.labels, [None if square is None else square[0, 0, 0] for square in squares]


def test_class_subfolders_with_stray_files(tmp_path, heard):
    put(tmp_path, {"cat/indoor/a.PNG": 1, "dog/outdoor/b.png": 2, "dog/outdoor/._b.png": 3, "__MACOSX/c.png": 4})
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "cat/Thumbs.db").write_bytes(b"\0")
    labels, shades = shades_of(tmp_path, heard, ("animal", "place"))
    assert labels.rows() == [("cat/indoor/a.PNG", "cat", "indoor"), ("dog/outdoor/b.png", "dog", "outdoor")]
    assert shades == [1, 2]
    with pytest.raises(InputError, match="<animal>/<place>/<age>"):
        shades_of(tmp_path, heard, ("animal", "place", "age"))


def test_celebas_attribute_list(tmp_path, heard):
    put(tmp_path, {"img_align_celeba/000001.jpg": 1, "img_align_celeba/000002.jpg": 2})
    (tmp_path / "list_attr_celeba.txt").write_text("2\nMale Smiling \n000002.jpg -1  1\n000001.jpg  1 -1\n")
    for data in (tmp_path, tmp_path / "list_attr_celeba.txt"):
        labels, shades = shades_of(data, heard)
        assert (labels["Smiling"].to_list(), shades) == (["1", "-1"], [2, 1])


def test_a_labels_file_with_windows_paths_keeps_in_step_around_broken_images(tmp_path, heard):
    put(tmp_path, {"train/1.jpg": 1, "train/2.jpg": 2, "train/4.jpg": 4})
    (tmp_path / "train/2.jpg").write_bytes((tmp_path / "train/2.jpg").read_bytes()[:45])
    (data := tmp_path / "labels.csv").write_text(
        "file;y\ntrain\\4.jpg;d\ntrain\\2.jpg;b\ntrain/3.jpg;c\ntrain/1.jpg;a\n"
    )
    with pytest.raises(InputError, match=r"2\.jpg\), as it is cut short.*3\.jpg\), as it is missing.*--skip-broken"):
        shades_of(data, heard, ("y",))
    labels, shades = shades_of(data, heard, ("y",), skip_broken=True)
    assert (labels["y"].to_list(), shades) == (list("dbca"), [4, None, None, 1])
    assert "Skipped 2 images" in heard.text


def test_parquet_as_hugging_face_writes_it(tmp_path, heard):
    cells = [{"bytes": saved(Image.new("L", (9, 9), shade), "PNG"), "path": None} for shade in range(150)]
    pl.DataFrame({"image": cells}, {"image": pl.Struct({"bytes": pl.Binary, "path": pl.String})}).write_parquet(
        tmp_path / "a.parquet"
    )
    assert shades_of(tmp_path / "a.parquet", heard)[1] == list(range(150))
