import gzip

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.tables.score_table import read_scores, write_scores

CLEAN = "detector,class,condition,score,time_s\nd,nominal,a,-0.25,1200.5\nd,jamming,a,1.5e-3,2\nd,jamming,b,7,3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_text(tmp_path):
    def read_text(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scores(tmp_path / "t.csv")

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1200,5", "1.200,5"),
        EUROPEAN.replace("1200,5", "1\u00a0200,5"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace("-0.25", "\u22120.25"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Score of each detector, class and condition\n\n" + CLEAN,
        "sep=;\n" + EUROPEAN.replace("\n", "\n;;;;\n \n\n"),
        CLEAN.replace("score,time_s", "SCORE,Time (s)")
        .replace("nominal", "Nominal")
        .replace("d,jamming,b", "D,JAMMING.,b"),
        CLEAN.replace("d,jamming,b", CLEAN.splitlines()[0] + "\nd,jamming,b"),
    ],
)
def test_table_spellings_read_identically(read_text, text):
    assert read_text(text).to_dict("list") == {
        "detector": ["d"] * 3,
        "class": ["nominal", "jamming", "jamming"],
        "condition": ["a", "a", "b"],
        "score": [-0.25, 0.0015, 7],
        "time_s": [1200.5, 2, 3],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("score", "value"), "no column score: it has detector, class, condition, value"),
        (CLEAN.replace("time_s", "score"), "two columns called score"),
        (CLEAN.replace(",7,", ",,"), "score is empty or NaN in row 3"),
        (CLEAN.replace(",7,", ",-inf,"), "score is infinite in row 3"),
        (CLEAN.replace(",7,", ",high,"), "'high' in row 3"),
        (CLEAN.replace(",7,", ",7,5,"), "6 cells"),
        (CLEAN.replace("1200.5", '"1,200"'), "what its comma means"),
        (EUROPEAN.replace(";7;", ";1.234;"), "what its comma means"),
        (CLEAN.replace("d,jamming,b", "d,,b"), "class is empty in row 3"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace(",b,", ",\xe9,").encode("latin-1"), "UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no header"),
    ],
)
def test_invalid_table_error_names_the_cause(read_text, text, cause):
    with pytest.raises(GnssrxError, match=f"t.csv.*{cause}"):
        read_text(text)


def test_several_files_are_concatenated_and_may_be_compressed(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(CLEAN.replace(",a,", ",c,").encode()))
    assert read_scores([tmp_path / "a.csv", tmp_path / "b.csv.gz"])["condition"].tolist() == list("aabccb")


@given(name=st.text("ab'=+-@\",;|é", min_size=1), score=st.floats(allow_nan=False, allow_infinity=False))
def test_written_table_round_trips_without_formulas(tmp_path_factory, name, score):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table = pd.DataFrame({"detector": [name], "class": "x", "condition": "NA", "score": score, "session": name})
    write_scores(table, path)
    assert read_scores(path).to_dict("list") == table.to_dict("list")
    assert pd.read_csv(path)["detector"][0][0] not in "=+-@"
