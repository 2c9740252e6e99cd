import csv
import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows_of, wait_until, write

from genstudio import Request, StudioError
from genstudio.batch.prompts import PromptList
from genstudio.files.tables import csv_rows

USUAL = Request("usual", seed=1)
PROMPTS = "\n".join(f"a red disc {number}" for number in range(9))


def read(tmp_path, name, content):
    entries = PromptList(write(tmp_path, {name: content}) / name).entries(USUAL)
    return [
        (each.id, each.request.prompt, each.request.seed, each.request.settings.guidance)
        if isinstance(each.request, Request)
        else each.request
        for each in entries
    ]


@pytest.fixture
def sample(run, tiny, tmp_path):
    def sample(content, *more, name="prompts.txt", out="out"):
        return run(
            "sample",
            "--prompts",
            write(tmp_path, {name: content}) / name,
            "--model",
            tiny,
            "--out",
            tmp_path / out,
            "-n",
            2,
            *more,
        )

    return sample


def pictures(folder):
    """By prompt and rank, once the folder and its manifest are seen to agree."""
    rows = rows_of(folder / "manifest.jsonl")
    assert sorted(row["file"] for row in rows) == sorted(path.name for path in folder.glob("*.png"))
    return sorted((row["prompt"], row["rank"], (folder / row["file"]).read_bytes()) for row in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'id,prompt,seed,guidance\nx,"a fox, red",7,2.5\n,狐,,\n'),
        ("p.CSV", "\ufeffID;Prompt ;Seed;Guidance\r\nx;a fox, red;7;2,5\r\n;;;\r\n;狐;;\r\n"),
        ("p.csv", "sep=;\nMy prompts;;;\n\nprompt;id;seed;guidance;;\na fox, red;x;7.0;2.5;;\n狐\n"),
        ("p.tsv", "id\tprompt\tseed\tguidance\tnotes\nx\ta fox, red\t7\t2.5\tfor Ann\n\t狐\t-1\t\t\n"),
        (
            "p.jsonl",
            '{"id": "x", "Prompt": "a fox, red", "seed": 7, "guidance": "2.5"}\n\n{"prompt": "狐", "seed": null}',
        ),
        ("p.json", '[\n{"id": "x", "prompt": "a fox, red", "seed": 7, "guidance": 2.5},\n{"prompt": "狐"}]'),
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, name, content):
    assert read(tmp_path, name, content) == [("x", "a fox, red", 7, 2.5), (None, "狐", 1, USUAL.settings.guidance)]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff a fox, red \r\n\r\n#1\r\n",
        "a fox, red\r#1",
        'prompt\na fox, red\n"#1"',
        '{"prompt": "a fox, red"}\n{"prompt": "#1"}',
    ],
)
def test_standard_input_may_be_text_or_a_table(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert [entry.request.prompt for entry in PromptList("-").entries(USUAL)] == ["a fox, red", "#1"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.txt", " \n\n", "holds no prompt"),
        ("p.txt", "café".encode("cp1252"), "not UTF-8"),
        ("p.txt", "a fox".encode("utf-16"), "not UTF-8"),
        ("p.csv", "a fox,7\n", "column named prompt"),
        ("p.csv", "prompt,seed,Seed\na,1,2\n", "two columns named seed"),
        ("p.csv", 'prompt,seed\n"a fox,1\na cat,2\n', "line 2: a quote"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, words):
    with pytest.raises(StudioError, match=words):
        read(tmp_path, name, content)


def test_ambiguous_numbers_are_not_guessed(tmp_path):
    thousand, rounded, spilled = read(tmp_path, "p.csv", "prompt;seed\na;1.234\nb;1,23457E+11\nc;d;3\n")
    assert "thousand" in thousand and "scientific notation" in rounded and "more cells" in spilled


@given(st.lists(st.text('ab,;"\t\n é', min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(prompts, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("id", "prompt"), *enumerate(prompts)])
    assert [row["prompt"] for _, row in csv_rows(file.getvalue(), ["prompt"], "")] == [each.strip() for each in prompts]


def test_a_bad_row_is_recorded_while_the_rest_go_on(sample, tmp_path):
    content = "id,prompt,seed,n\n../up,a red disc,5,1\nb,,,\nc,a blue disc,soon,\nd,a green disc,,3\n"
    status, _, error = sample(content, name="p.csv")
    assert status == 1 and "2 of the rows" in error
    assert [row["id"] for row in rows_of(tmp_path / "out/manifest.jsonl")] == ["../up", "d", "d", "d"]
    assert [(row["line"], row["id"]) for row in rows_of(tmp_path / "out/errors.jsonl")] == [(3, "b"), (4, "c")]
    assert len(pictures(tmp_path / "out")) == 4 and (tmp_path / "out/contact-sheet.jpg").is_file()
    assert sample(content.replace("soon", "1").replace("b,,,\n", ""), name="p.csv")[0] == 0
    assert len(pictures(tmp_path / "out")) == 6 and not (tmp_path / "out/errors.jsonl").exists()


@pytest.mark.parametrize("kept", [0, 0.03, 0.3, 0.52, 0.999, 1])
def test_a_manifest_cut_anywhere_resumes_with_nothing_lost_or_doubled(sample, tmp_path, kept):
    sample(PROMPTS + "\na red disc 0")
    whole, manifest = pictures(tmp_path / "out"), tmp_path / "out/manifest.jsonl"
    (tmp_path / "out" / rows_of(manifest)[0]["file"]).unlink()
    manifest.write_bytes(manifest.read_bytes()[: int(kept * manifest.stat().st_size)])
    assert sample(PROMPTS + "\na red disc 0")[0] == 0
    assert len(whole) == 20 and pictures(tmp_path / "out") == whole


def test_a_killed_run_resumes(sample, spawn, tiny, tmp_path):
    many, manifest = "\n".join(f"a red disc {number}" for number in range(400)), tmp_path / "out/manifest.jsonl"
    process = spawn(
        "sample",
        "--prompts",
        write(tmp_path, {"p.txt": many}) / "p.txt",
        "--model",
        tiny,
        "--out",
        tmp_path / "out",
        "-n",
        2,
    )
    wait_until(lambda: manifest.exists() and manifest.stat().st_size)
    process.kill()
    process.wait()
    assert "were there already" in sample(many)[2]
    assert [each[:2] for each in pictures(tmp_path / "out")] == sorted(
        (prompt, rank) for prompt in many.split("\n") for rank in (1, 2)
    )


def test_changed_prompts_or_settings_are_drawn_anew(sample, tmp_path):
    assert "Drew 2 " in sample("a red disc\na blue disc", "--seed", 1)[2]
    assert "Drew 0 " in sample("a blue disc\na red disc", "--seed", 1)[2]
    assert "Drew 1 " in sample("a red disc\na green disc", "--seed", 1)[2]
    for change in (["--guidance", 5], ["--candidates", 3], ["--reranker", "none"]):
        assert "Drew 1 " in sample("a red disc", "--seed", 1, *change)[2]
    assert len(pictures(tmp_path / "out")) == 12


@pytest.mark.parametrize("numbers", [(1, 2, 3), (0, 1, 2)])
def test_shards_fill_one_folder_with_what_one_run_would(sample, tmp_path, numbers):
    for number in numbers:
        assert "Drew 3 " in sample(PROMPTS, "--shard", f"{number}/3")[2]
    sample(PROMPTS, "--seed", (tmp_path / "out/.seed").read_text(), out="whole")
    assert pictures(tmp_path / "out") == pictures(tmp_path / "whole")


def test_someone_elses_manifest_is_left_alone(sample, tmp_path):
    write(tmp_path, {"out/manifest.jsonl": "my own notes"})
    assert sample(PROMPTS)[0] == 1 and (tmp_path / "out/manifest.jsonl").read_text() == "my own notes"
