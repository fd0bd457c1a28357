import csv
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lfnf import LfnfError
from lfnf.compare.csv_reader import CsvOptions, read_table
from lfnf.compare.csv_writer import encode_table

CLEAN = "codec,bytes,psnr_y\né,763760,46.125\né,1952404,48.5\n"
SEMICOLONS = "codec;bytes;psnr_y\né;763.760;46,125\né;1.952.404;48,5\n"
SPREADSHEET_FILES = {
    "clean": CLEAN.encode(),
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": SEMICOLONS.encode(),
    "separator line": f"sep=;\n{SEMICOLONS}".encode(),
    "quoted decimal commas": 'codec,bytes,psnr_y\né,763760,"46,125"\né,1952404,"48,5"'.encode(),
    "digit groups": 'codec,bytes,psnr_y\né,"763,760",46.125\né,1\u202f952\u202f404,48.5'.encode(),
    "exponents and units": "codec,bytes,psnr_y\né,7.6376E+05,46.125 dB\né,'1952404,48.50".encode(),
    "titles and empty rows": f"Results; final,,\nbytes\n,,\n\n{CLEAN},,\n".encode(),
    "empty columns and padding": (
        ", Codec , BYTES ,PSNR-Y (dB),,\n, é , 763760 ,46.125,,\n,é,1952404,48.5\n".encode()
    ),
    "totals and a note": f"{CLEAN}Total,2716164,\n\nMeasured in May,,\n".encode(),
    "units": CLEAN.replace("psnr_y\n", "psnr_y\n-,[B],dB\n").encode(),
    "decomposed accent": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}", 1).encode(),
    "concatenated files": CLEAN.replace("125\n", "125\n\ufeffcodec,bytes,psnr_y\n").encode(),
}


def read_bytes(directory, content, **options):
    (path := directory / "table.csv").write_bytes(content)
    return read_table(path, ["bytes"], "--rate", CsvOptions(**options))


@pytest.mark.parametrize("name", SPREADSHEET_FILES)
def test_spreadsheet_file_reads_as_the_clean_one(tmp_path, name):
    table = read_bytes(tmp_path, SPREADSHEET_FILES[name])
    assert table.columns == ["codec", "bytes", "psnr_y"]
    assert table.get_labels("codec") == ["é", "é"]
    assert table.parse_numbers("bytes") == [763760, 1952404]
    assert table.parse_numbers("psnr_y") == [46.125, 48.5]


@pytest.mark.parametrize(
    ("text", "values"),
    [('a,bytes\nx,"1,234"', (1234, 1.234)), ("a;bytes\nx;1.234", (1.234, 1234))],
)
def test_ambiguous_number_needs_the_decimal_flag(tmp_path, text, values):
    with pytest.raises(LfnfError, match=r"line 2: bytes '1.234' is ambiguous: give --decimal"):
        read_bytes(tmp_path, text.encode()).parse_numbers("bytes")
    for mark, value in zip(".,", values, strict=True):
        table = read_bytes(tmp_path, text.encode(), decimal_mark=mark)
        assert table.parse_numbers("bytes") == [value]


def test_other_columns_settle_the_decimal_mark(tmp_path):
    table = read_bytes(tmp_path, "bytes;jod\n1.234;\N{MINUS SIGN}0,5\n2.000;#N/A\n3;(1,5)".encode())
    assert table.parse_numbers("bytes") == [1234, 2000, 3]
    assert table.parse_numbers("jod") == pytest.approx([-0.5, math.nan, -1.5], nan_ok=True)


def test_code_page_needs_the_encoding_flag(tmp_path):
    with pytest.raises(LfnfError, match="--encoding"):
        read_bytes(tmp_path, CLEAN.encode("cp1252"))
    table = read_bytes(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252")
    assert table.get_labels("codec") == ["é", "é"]
    with pytest.raises(LfnfError, match="--encoding 'latin-99' is not a text encoding"):
        read_bytes(tmp_path, CLEAN.encode(), encoding="latin-99")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with a column named bytes; --rate"),
        ("codec,bytes\n", "no rows"),
        ("bytes,Bytes\n1,2", "two columns are named bytes"),
        ("codec,bytes\na,1,5", "line 2 has 3 cells, but the header has 2"),
        ('bytes,codec\n1,"a\n2,b\n', "line 2: check its quotes"),
        ("codec,bytes\n\na,#DIV/0!", "line 3: bytes must be a number, not '#DIV/0!'"),
        ("codec,bytes\na,1e999", "must be a number"),
        ("codec,bytes\na,1.2.3", "must be a number"),
        ("codec,bytes\na,1\n,2", "line 3: codec is empty"),
    ],
)
def test_invalid_table_names_its_cause(tmp_path, text, message):
    with pytest.raises(LfnfError, match=message):
        table = read_bytes(tmp_path, text.encode())
        table.parse_numbers("bytes")
        table.get_labels("codec")


@given(st.text("=+-@'\" \t\r\n,;aé\uff1d", min_size=1, max_size=6))
@example('=HYPERLINK("a")')
@example("'=1")
@example(" =1")
def test_written_text_is_no_formula_and_round_trips(tmp_path_factory, text):
    content = encode_table(["test", "bytes"], [{"test": text, "bytes": -1.5}])
    _, row = csv.reader(content.decode("utf-8-sig").splitlines(keepends=True))
    assert row[0][0] not in "=+-@\uff1d \t\r\n"
    assert row[1] == "-1.5"
    assert read_bytes(tmp_path_factory.getbasetemp(), content).get_labels("test") == [text]
