"""Datasets as people have them."""

import io
import json
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import encoded, rows_of, write

from genstudio.data.scan import scan

RED, BLUE = encoded("red"), encoded("blue")


def captions(folder, **options):
    found = scan(folder, **options)
    assert found.caption_problem is None
    return {item.source: list(item.captions) for item in found.items}


def tar_of(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def parquet_of(columns, metadata=None):
    file = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), file, row_group_size=2)
    return file.getvalue()


@pytest.fixture
def export(run, tmp_path_factory):
    """By source, the captions and the colour that training would see; and why the rest was skipped."""

    def export(data, *more):
        out = tmp_path_factory.mktemp("export")
        status, text, error = run("data", "inspect", data, "--export", out, "--json", *more)
        assert status == 0, error
        seen = {
            row["source"]: (row["captions"], Image.open(out / row["file_name"]).getpixel((9, 9)))
            for row in rows_of(out / "metadata.jsonl")
        }
        assert list(captions(out).values()) == [texts for texts, _ in seen.values()]  # the export is itself a dataset
        return seen, {each["source"]: each["reason"] for each in json.loads(text)["skipped"]}

    return export


def test_sidecars(tmp_path):
    files = {
        **{"1/1.jpg": RED, "2/1.jpg": RED, "2/1.txt": "two"},
        **{"x.v2.jpg": RED, "x.v2.txt": "second", "x.jpg": RED, "x.png": RED, "x.caption": "first", "x.v3.jpg": RED},
        **{"LOUD.JPG": RED, "loud.TXT": "\ufeffone\r\n\r\n  two  words \r\n", "both.png": RED, "both.png.txt": "long"},
        **{"._x.jpg": b"junk", "__MACOSX/y.jpg": b"junk", ".hidden/z.jpg": RED},
    }
    assert captions(write(tmp_path, files)) == {
        **{"1/1.jpg": [], "2/1.jpg": ["two"], "x.v2.jpg": ["second"], "x.v3.jpg": []},
        **{"x.jpg": ["first"], "x.png": ["first"], "LOUD.JPG": ["one", "two words"], "both.png": ["long"]},
    }


def test_a_sidecar_in_another_encoding_is_reported_and_not_replaced_by_a_guess(tmp_path):
    found = scan(write(tmp_path, {"cafes/a.png": RED, "cafes/a.txt": "café".encode("cp1252")}))
    assert found.items[0].captions == () and "UTF-8" in found.skipped["cafes/a.txt"]


def test_class_folders(tmp_path):
    names = [
        "train/dog/a.png",
        "golden_retriever/val/a.png",
        "img/30_cat/a.png",
        "img/30_cat/b.png",
        "train/a.png",
        "00000/a.png",
        "DCIM/100APPLE/a.png",
    ]
    found = scan(write(tmp_path, {**dict.fromkeys(names, RED), "img/30_cat/b.txt": "my cat"}))
    by_source = {item.source: (*item.captions, item.repeats) for item in found.items}
    assert [by_source[name] for name in names] == [
        ("dog", 1),
        ("golden retriever", 1),
        ("cat", 30),
        ("my cat", 30),
        (1,),
        (1,),
        (1,),
    ]


def test_numbered_classes_are_not_repeated(tmp_path):
    found = scan(write(tmp_path, {"0_shirt/a.png": RED, "9_boot/a.png": RED}))
    assert [(item.captions, item.repeats) for item in found.items] == [(("shirt",), 1), (("boot",), 1)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "metadata.jsonl",
            '{"file_name": "pets/a.png", "blurb": "red, é", "id": 1}\n'
            '{"file_name": "./b.png", "blurb": ["blue"], "id": 2}\n',
        ),
        ("metadata.csv", 'file_name,text,artist\npets/a.png,"red, é",Ann\nb.png,blue,Bo\n'),
        (
            "Metadata.CSV",
            "\ufeffMy pictures;;\r\n;;\r\nFile Name;Beschreibung;Jahr\r\n"
            "pets\\A.PNG;red, é;2020\r\n;;\r\nb.png;blue;2021\r\n",
        ),
        ("captions.tsv", "image\tcaption\npets/a.png\tred, é\nb.png\tblue\n"),
        ("metadata.parquet", parquet_of({"file_name": ["pets/a.png", "b.png"], "text": ["red, é", "blue"]})),
    ],
    ids=range(5),
)
def test_hugging_face_folders(tmp_path, name, content):
    write(
        tmp_path,
        {"train/pets/a.png": RED, "train/pets/c.png": RED, "train/b.png": BLUE, "b.png": RED, f"train/{name}": content},
    )
    assert captions(tmp_path) == {
        "train/pets/a.png": ["red, é"],
        "train/pets/c.png": [],
        "train/b.png": ["blue"],
        "b.png": [],
    }


def test_an_ambiguous_column_names_the_choices_and_stops_only_what_needs_captions(run, refused, tmp_path):
    data = write(tmp_path / "data", {"a.png": RED, "metadata.csv": "file_name,english,french\na.png,red,rouge\n"})
    assert "english or french" in refused("data", "inspect", data)
    assert "english or french" in refused("train", "all", data, "--out", tmp_path / "out")
    assert "it has english, french" in refused("data", "inspect", data, "--caption-column", "german")
    assert captions(data, caption_column="French") == {"a.png": ["rouge"]}
    assert run("train", "tokenizer", data, "--out", tmp_path / "out", "--steps", 1)[0] == 0


def test_a_table_cannot_reach_outside_the_data(export, tmp_path):
    rows = f"file_name,text\na.png,mine\n../secret.png,x\n{tmp_path / 'secret.png'},x\n"
    write(tmp_path, {"secret.png": BLUE, "data/a.png": RED, "data/metadata.csv": rows})
    seen, skipped = export(tmp_path / "data")
    assert list(seen) == ["a.png"] and list(skipped) == ["metadata.csv, line 3", "metadata.csv, line 4"]


@pytest.mark.parametrize("packed", [True, False])
def test_img2dataset(export, tmp_path, packed):
    shard = {
        "0.jpg": RED,
        "0.txt": b"red",
        "0.json": b'{"caption": "other"}',
        "1.json": b'{"caption": "blue"}',
        "1.jpg": BLUE,
        "2.jpg": RED,
    }
    files = {"00000.tar": tar_of(shard)} if packed else {f"00000/{name}": content for name, content in shard.items()}
    write(
        tmp_path,
        {**files, "00000.parquet": parquet_of({"caption": ["red"], "url": ["x"]}), "00000_stats.json": {"count": 3}},
    )
    seen, skipped = export(tmp_path)
    assert list(seen.values()) == [(["red"], (255, 0, 0)), (["blue"], (0, 0, 255)), ([], (255, 0, 0))] and not skipped


def test_a_tar_members_name_never_becomes_a_path(run, tmp_path):
    names = ["../../escaped.png", f"{tmp_path}/absolute.png", "fine.png"]
    data = write(tmp_path / "a/data", {"x.tar": tar_of(dict.fromkeys(names, RED))})
    assert run("data", "inspect", data, "--export", tmp_path / "a/one")[0] == 0
    assert run("reconstruct", data, "--out", tmp_path / "a/two")[0] == 0
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png"))
    assert written == [f"a/{folder}/000000{number}.png" for folder in ("one", "two/x.tar") for number in range(3)]


def test_a_tar_cut_short_gives_what_it_has(export, tmp_path):
    whole = tar_of({"a.png": RED, "b.bmp": encoded(size=(64, 64), kind="BMP")})
    seen, skipped = export(write(tmp_path, {"x.tar": whole[:3000]}))
    assert list(seen) == ["x.tar/a.png"] and "cut short" in skipped["x.tar"]


@pytest.mark.parametrize(
    "pictures",
    [
        {"image": [{"bytes": RED, "path": "a.png"}, None, {"bytes": BLUE, "path": None}]},
        {"image": [RED, None, BLUE]},
        {"jpg": [RED, b"", BLUE]},
    ],
    ids=["struct", "bytes", "jpg"],
)
def test_parquet(export, tmp_path, pictures):
    seen, skipped = export(
        write(
            tmp_path,
            {"data/train.parquet": parquet_of({**pictures, "url": ["u"] * 3, "caption": ["red", "lost", "blue"]})},
        )
    )
    assert list(seen.values()) == [(["red"], (255, 0, 0)), (["blue"], (0, 0, 255))]
    assert "failed download" in skipped["data/train.parquet/1"]


def test_parquet_class_labels(tmp_path):
    info = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["cat", "sea_lion"]}}}})}
    write(tmp_path, {"x.parquet": parquet_of({"img": [RED, BLUE], "label": [1, 0]}, info)})
    assert list(captions(tmp_path / "x.parquet").values()) == [["sea lion"], ["cat"]]


def test_coco(tmp_path):
    def coco(*notes):
        return {
            "images": [{"id": 7, "file_name": "1.jpg"}],
            "annotations": [{"id": 1, "image_id": 7, **note} for note in notes],
        }

    files = {
        **{"train2017/1.jpg": RED, "train2017/2.jpg": RED, "val2017/1.jpg": BLUE},
        "annotations/captions_train2017.json": coco({"caption": "red"}, {"caption": "scarlet\n"}),
        "annotations/captions_val2017.json": coco({"caption": "blue"}),
        "annotations/instances_val2017.json": coco({"bbox": [0, 0, 1, 1]}),
    }
    assert captions(write(tmp_path, files)) == {
        "train2017/1.jpg": ["red", "scarlet"],
        "train2017/2.jpg": [],
        "val2017/1.jpg": ["blue"],
    }


def test_each_skipped_file_has_its_reason_and_only_an_empty_result_fails(export, refused, tmp_path):
    write(
        tmp_path,
        {"cut.jpg": encoded(size=(300, 300), kind="JPEG")[:700], "empty.png": b"", "clip.mp4": b"x", "all.zip": b"x"},
    )
    (tmp_path / "gone.png").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    assert "no readable picture" in refused("data", "inspect", tmp_path)
    seen, skipped = export(write(tmp_path, {"good.png": RED}))
    reasons = {
        "cut.jpg": "damaged",
        "empty.png": "not a picture",
        "clip.mp4": "known format",
        "all.zip": "unpack",
        "gone.png": "No such",
        "pipe.png": "regular",
    }
    assert list(seen) == ["good.png"] and skipped.keys() == reasons.keys()
    assert all(words in skipped[name] for name, words in reasons.items())


def test_output_folders_inside_the_data_are_never_data(run, refused, tmp_path):
    write(tmp_path, {"a.png": RED, "a.txt": "red", "mine/notes.txt": ""})
    assert run("sample", "a fox", "--candidates", 1, "--out", tmp_path / "drawn")[0] == 0
    assert run("data", "inspect", tmp_path, "--export", tmp_path / "seen")[0] == 0
    assert run("train", "tokenizer", tmp_path, "--out", tmp_path / "run", "--steps", 1)[0] == 0
    assert list(captions(tmp_path)) == ["a.png"]
    assert "other files" in refused("data", "inspect", tmp_path, "--export", tmp_path / "mine")
