import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import seqloom
from seqloom.pipelines import encoding
from support import counts, prepare, saved, stored, table, write_jsonl


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for n in range(20):
        Image.new("RGB", (9, 5), (n, 2 * n, 200)).save(tmp_path / "photos" / f"{n}.png")
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        tar.add(tmp_path / "photos", "./photos")
    return tmp_path / "photos"


def captions(folder, names):
    return write_jsonl(folder / "a.jsonl", [{"image": name, "text": f"{name} {row}"} for row, name in enumerate(names)])


@pytest.mark.parametrize("store", ["photos", "photos.tar"])
def test_images_stay_with_their_rows_and_are_held_out_with_all_their_captions(tmp_path, photos, store, monkeypatch):
    monkeypatch.setattr(encoding, "PIXEL_BYTES_AT_ONCE", 7 * 48)
    file = captions(tmp_path, [f"{n // 3}.png" for n in range(60)])
    _, prepared = prepare(
        tmp_path, {"train": file, "valid": 0.3, "images": {"image": tmp_path / store}, "image_size": 4}
    )
    shown = np.array([int(text.split(".")[0]) for text in stored(prepared)])
    order = np.random.default_rng(0).permutation(len(shown))
    pixels = prepared.rows("pairs", "train").numbers("image#image", order).reshape(-1, 16, 3)
    assert (pixels == np.stack([shown, 2 * shown, np.full_like(shown, 200)], axis=1)[order, None]).all()
    held = prepared.rows("pairs", "valid").texts("image@")
    assert len(held) == 3 * len(set(held)) == 60 - len(shown) > 0
    assert sum(len(chunk.values) for chunk in table(prepared)["image#image"].chunks) < 48 * len(shown)


def test_an_image_that_is_missing_broken_or_outside_its_folder_is_a_bad_row(tmp_path, photos):
    saved(photos, "broken.png", (photos / "1.png").read_bytes()[:45])
    saved(tmp_path, "outside.png", (photos / "1.png").read_bytes())
    names = ["1.png", "absent.png", "broken.png", "../outside.png", "", "photos\\2.png"]
    corpus = {"train": captions(tmp_path, names), "images": {"image": photos}, "image_size": 2}
    with pytest.raises(seqloom.DataError, match=r"a\.jsonl:2: the image 'absent\.png'"):
        prepare(tmp_path, corpus)
    report, prepared = prepare(tmp_path, corpus | {"max_bad_rows": 3})
    assert counts(report)["dropped"] == {"bad": 3, "empty": 1}
    assert prepared.rows("pairs", "train").numbers("image#image", np.arange(2))[:, 0].tolist() == [1, 2]


def test_a_changed_image_changes_the_shard_and_every_mode_becomes_rgb(tmp_path, photos):
    corpus = {"train": captions(tmp_path, ["1.png"]), "images": {"image": photos}, "image_size": 1}
    for mode, colour, expected in ("RGBA", (0, 0, 0, 0), 255), ("L", 7, 7), ("I;16", 0x4000, 0x40):
        Image.new(mode, (3, 3), colour).save(photos / "1.png")
        assert table(prepare(tmp_path, corpus)[1])["image#image"].to_pylist() == [[expected] * 3]


def test_vectors_read_alike_from_every_format(tmp_path):
    vectors = np.array([[0.1, -2, 3e-9], [4, 5, 6]], np.float32)
    pq.write_table(
        pa.table({"v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 3), "text": ["a", "b"]}),
        tmp_path / "a.parquet",
    )
    locations = [
        tmp_path / "a.parquet",
        write_jsonl(tmp_path / "a.jsonl", [{"v": v, "text": "a"} for v in [*vectors.tolist(), None]]),
        saved(tmp_path, "a.csv", 'v,text\n"[0.1, -2, 3e-9]",a\n[4. 5. 6.],b\n'),
        {"v": saved(tmp_path, "v", "0.1 -2 3e-9\n4,5,6\n"), "text": saved(tmp_path, "text", "a\nb\n")},
    ]
    for location in locations:
        rows = prepare(tmp_path, {"train": location, "vectors": {"v": 3}})[1].rows("pairs", "train")
        assert len(rows) == 2 and (rows.numbers("v#vector", np.array([1, 0])) == vectors[::-1]).all()


@pytest.mark.parametrize(
    ("value", "message"),
    [([1], "holds 1 numbers"), ([1, None], "not finite"), ([1, 1e99], "not finite"), ("a b", "not a list")],
)
def test_a_wrong_vector_is_a_bad_row(tmp_path, value, message):
    file = write_jsonl(tmp_path / "a.jsonl", [{"v": v, "text": "a"} for v in ([1, 2], value)])
    with pytest.raises(seqloom.DataError, match=rf"a\.jsonl:2: 'v' .*{message}"):
        prepare(tmp_path, {"train": file, "vectors": {"v": 2}})
