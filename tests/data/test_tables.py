import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metadelta.data.io.tables import from_spreadsheet, read_columns, spreadsheet_text
from metadelta.errors import MetaDeltaError


@given(st.text("'=+-@1.a", max_size=5))
def test_text_for_a_spreadsheet_is_no_formula_and_comes_back_whole(text):
    cell = spreadsheet_text(text)
    assert from_spreadsheet(cell) == text
    assert not re.match(r"[=+@]|-.*[^\d.]", cell)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,007\nb.png,NA\nc.png,Größe\n",
        "\ufefffile;label\r\na.png;007\0\r\nb.png;NA\r\nc.png;Größe",
        'file;label;note\na.png;007;"two\nlines"\nb.png;"NA" ;5" tall\nc.png;Größe;\n',
        "My photos\n\nLabel\tnote\tFILE\n007\tx,y\ta.png\n\t\t\nNA\t\tb.png\nGröße\t\tc.png\n",
        'sep=,\n file , label \n"a.png", "007"\n\n b.png , NA \nc.png,Größe,\n',
    ],
)
def test_every_form_of_a_csv_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_columns(tmp_path / "t.csv", ["file", "label"])
    assert rows == [("a.png", "007"), ("b.png", "NA"), ("c.png", "Größe")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,kind\na.png,x", "no header with the columns 'file' and 'label'"),
        (b"file,label\na.png,\n", "line 2: label is empty"),
        (b"file,label\na.png,cat, big\n", "line 2: more cells"),
        (b'file,label\na.png,"cat\nb.png,dog\n', "line 2: a quote is not closed"),
        (b'file,label\na.png,"cat\nb.png,dog"\n', "line 2: a quote is not closed"),
        (b'file,label,note\na.png,cat,"big\nb.png,dog,\n', "line 2: a quote is not closed"),
        (b'file,label,note\na.png,cat,"big\nb.png,dog,"x"\n', "line 2: a quote is not closed"),
        (b"file,label,Label\na.png,cat,dog", "more than one column 'label'"),
        ("file,label\na.png,Größe".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_unclear_csvs_are_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(MetaDeltaError, match=message):
        read_columns(tmp_path / "t.csv", ["file", "label"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"file": "b", "label": null}', "line 2: label is empty"),
        ('{"file": "b"}', "line 2: label is empty"),
        ('{"file": "b", "label": ["x", "y"]}', "line 2: label must be one value"),
        ('{"file": "b", ', "line 2: this is not valid JSON"),
        ("3", "line 2: this must be an object"),
    ],
)
def test_unclear_json_lines_are_refused(tmp_path, line, message):
    (tmp_path / "t.jsonl").write_text('{"file": "a", "label": 0}\n' + line)
    with pytest.raises(MetaDeltaError, match=message):
        read_columns(tmp_path / "t.jsonl", ["file", "label"])
