import gzip
import io
import json
from datetime import date, time

import polars as pl
import pytest

from afterword.tasks.ingest.files.log_file import read_records

CLEAN = [("007", "Où est ma carte ?", 'Line 1\nsays "hi"; bye, €', 0.5), ("008", "NA", "12", 0.0)]
TABLE = pl.DataFrame(CLEAN, schema=["id", "query", "response", "score"], orient="row")
LINES = TABLE.write_ndjson()


def written(write, **options):
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


SAVED = {
    "bom-crlf.jsonl": ("\ufeff" + LINES.replace("\n", "\r\n\r\n")).encode(),
    "utf16.jsonl": LINES.encode("utf-16"),
    "ansi.jsonl": LINES.encode("cp1252"),
    "log.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(TABLE.to_dicts(), indent=2),
    "envelope.json": json.dumps({"page": 1, "data": TABLE.to_dicts()}),
    "ansi.csv": TABLE.write_csv(line_terminator="\r\n").encode("cp1252"),
    "european.csv": "Export, March;;;\n;;;\n ID ;Query;RESPONSE;Score\n;;;\n"
    + TABLE.write_csv(separator=";", decimal_comma=True, include_header=False),
    "unicode.txt": TABLE.write_csv(separator="\t").encode("utf-16"),
    "unmarked.txt": TABLE.write_csv(separator="\t").encode("utf-16-le"),
    "log.parquet": written(TABLE.write_parquet),
}


@pytest.mark.parametrize("name", [*SAVED, "book.xlsx"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(ingest, rows, name):
    report = ingest(SAVED.get(name) or written(TABLE.write_excel, position="B3"), name)
    assert (report.loaded, report.rejected) == (2, 0)
    found = rows("select i.id, query, response, score from interactions i join outcomes o on interaction_id = i.id")
    assert sorted(found) == CLEAN


@pytest.mark.parametrize(
    ("name", "header", "line"), [("a.csv", "query\r", "{}\r"), ("a.jsonl", "", '{{"query": "{}"}}\n')]
)
def test_a_line_in_another_encoding_changes_no_other_line(save, name, header, line):
    texts = [("Größe", "utf-8"), ("Café 5 €", "cp1252"), ("返金", "utf-8")]
    path = save(header.encode() + b"".join(line.format(text).encode(encoding) for text, encoding in texts), name)
    assert [record.value["query"] for record in read_records(path)] == [text for text, _ in texts]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("title", ["", ";" * 30 + "\n", "5 € - März\n"])
def test_a_file_whose_first_accent_comes_late_is_read_right(save, encoding, title):
    texts = ["x" * 60_000] * 20 + ["Où ?"]
    path = save((f"{title}id;query\n" + "".join(f"1;{text}\n" for text in texts)).encode(encoding), "log.csv")
    assert [record.value["query"] for record in read_records(path)] == texts


@pytest.mark.parametrize("title", ["退款申请的每月导出文件", "Возврат денег за март", "─" * 20, "📊📊 Report"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_title_in_any_script_does_not_hide_the_encoding(save, title, encoding):
    path = save(f"{title}\nid;query\n1;{title}\n".encode(encoding), "log.csv")
    assert [record.value["query"] for record in read_records(path)] == [title]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_an_emoji_may_stand_anywhere_in_a_wide_file(save, encoding):
    for query in ("a" * place + "😊" for place in range(12)):
        for name, text in (("a.csv", f"query\n{query}\n"), ("a.jsonl", f'{{"query":"{query}"}}\n')):
            assert [record.value for record in read_records(save(text.encode(encoding), name))] == [{"query": query}]


def test_a_wide_file_that_is_cut_off_within_a_character_keeps_its_whole_rows(save):
    whole, cut = read_records(save('{"query": "Où ?"}\n{"query": "😊'.encode("utf-16")[:-1]))
    assert (whole.value, cut.record.line) == ({"query": "Où ?"}, 2)


def test_commas_in_the_text_do_not_outvote_the_headers_semicolons(save):
    path = save("query;response\nHi, you, there;Yes, sure\nNo, not, it;Well, ok\n", "log.csv")
    assert [record.value["response"] for record in read_records(path)] == ["Yes, sure", "Well, ok"]


def test_one_plain_date_anywhere_in_the_file_settles_the_order(ingest, rows):
    ingest("date,resolved\n01/02/2025,45%\n13/02/2025,50%\n", "kpis.csv")
    assert rows("select timestamp::date::varchar, value from kpis") == [("2025-02-01", 0.45), ("2025-02-13", 0.5)]


def test_dates_that_stay_ambiguous_stop_the_file_and_name_the_flag(ingest, rows):
    table = "date,resolved\n01/02/2025,1\n"
    error = ingest(table, "kpis.csv").error
    assert "kpis.csv, line 2" in error
    assert "--dates dmy" in error
    ingest(table, "kpis.csv", dates="mdy")
    assert rows("select timestamp::date::varchar from kpis") == [("2025-01-02",)]


def test_stars_with_no_declared_scale_stop_the_file_since_one_star_is_not_a_perfect_score(ingest, rows):
    stars = [{"interaction_id": stars, "score": stars} for stars in (1, 4, 5)]
    assert "--score-scale 1..5" in ingest(stars).error
    assert rows("from outcomes") == []
    ingest(stars, score_scale=(1, 5))
    assert rows("select score from outcomes order by 1") == [(0,), (0.75,), (1,)]


def test_a_wide_table_gives_one_kpi_per_numeric_column(ingest, rows, new_run):
    new_run("[kpis.CSAT]")
    ingest("Session ID;Queue;CSAT;Order value\n001;cards;4,5;1.234\n002;loans;;12,5\n", "kpis.csv")
    assert rows("select session_id, name, value, metadata ->> 'queue' from kpis") == [
        ("001", "CSAT", 4.5, "cards"),
        ("001", "order_value", 1234, "cards"),
        ("002", "order_value", 12.5, "loans"),
    ]


def test_a_broken_csv_row_costs_only_itself(ingest, rows):
    ingest('id,query,response\n1,"open,x\n2,b,y\n3,one, two,z\n4,5" disk,w\n5,c', "log.csv")
    assert rows("select id from interactions") == [("2",), ("4",)]
    assert rows("select line, raw from rejects order by 1") == [(2, '1,"open,x'), (4, "3,one, two,z"), (6, "5,c")]


def test_a_json_array_that_is_cut_off_keeps_its_whole_records(ingest, rows):
    assert ingest('[\n{"query": "a"},\n{"query": "b"},\n{"que', "log.json").loaded == 2
    assert rows("select line, raw from rejects") == [(4, '{"que')]


def test_map_reaches_nested_fields_and_keeps_the_rest_as_metadata(ingest, rows):
    record = {"req": {"turns": [{"text": "old"}, {"text": "new"}], "ip": "x"}, "out": '{"text": "hi"}', "n": 3}
    ingest([record], map={"query": "req.turns[-1].text", "response": "out.text"}, set={"id": "call-{n}"})
    [(*fields, metadata)] = rows("select id, query, response, metadata from interactions")
    assert (fields, json.loads(metadata)) == (["call-3", "new", "hi"], {"req": {"ip": "x"}, "n": 3})


def test_unknown_columns_get_a_suggestion_instead_of_a_guess(ingest):
    table = "timestamp,question,answer,ms\n2025-01-01,Hi,Hello,12\n"
    assert "--map query=question --map response=answer" in ingest(table, "log.csv").error
    assert "question?" in ingest(table, "log.csv", map={"query": "questoin"}).error


def test_a_date_column_and_a_time_column_are_joined(ingest, rows):
    ingest("Date,Time,query\n2025-03-01,09:30,Hi\n", "log.csv")
    assert rows("select strftime(timestamp, '%d %H:%M') from interactions") == [("01 09:30",)]


@pytest.mark.parametrize("blank", ["NULL", "\\N", "NA", "N/A", "-"])
def test_a_cell_that_spells_nothing_is_no_correction_and_no_session(ingest, rows, blank):
    ingest(f"query,response,tenant,session_id,correction\nHi,NA,NA,{blank},{blank}\nYo,x,NULL,s,None\n", "log.csv")
    assert rows("select response, tenant, session_id from interactions") == [("NA", "NA", None), ("x", None, "s")]
    assert rows("select correction from outcomes") == [("None",)]


def test_a_log_keyed_by_interaction_id_meets_its_feedback(ingest, rows):
    ingest([{"interaction_id": "a", "query": "Hi"}, *({"interaction_id": "a", "score": score} for score in (0, 1))])
    ingest("Interaction ID,query\nb,Yo\n", "log.csv")
    found = rows("select i.id, score from interactions i left join outcomes on interaction_id = i.id order by 1, 2")
    assert found == [("a", 0), ("a", 1), ("b", None)]


def test_a_native_row_that_keeps_its_raw_request_stays_native(ingest, rows):
    ingest([{"query": "Hi", "response": "Hello", "request": {"messages": [{"role": "user", "content": "Say: Hi"}]}}])
    assert rows("select query, format from interactions") == [("Hi", "native")]


def test_a_survey_with_comments_and_a_frames_index_gives_its_declared_kpi(ingest, rows, new_run):
    new_run("[kpis.rating]")
    ingest([{"session_id": "s", "rating": 4, "comment": "it was all very quick", "__index_level_0__": 7}])
    assert rows("select name, value from kpis") == [("rating", 4)]


def test_a_workbooks_date_and_time_cells_are_joined(ingest, rows):
    table = pl.DataFrame({"Date": [date(2025, 3, 1)], "Time": [time(9, 30)], "query": ["Hi"]})
    ingest(written(table.write_excel), "log.xlsx")
    assert rows("select strftime(timestamp, '%d %H:%M') from interactions") == [("01 09:30",)]


def test_a_month_written_as_six_digits_is_not_a_day_in_1970(ingest, rows):
    ingest("month,sales\n202503,4\n2025-04,5\n", "kpis.csv")
    assert rows("select timestamp::date::varchar from kpis") == [("2025-03-01",), ("2025-04-01",)]


def test_a_review_of_a_log_neither_replaces_nor_doubles_its_interactions(ingest, rows):
    ingest([{"id": "a", "query": "Hi", "response": "Bye", "user_id": "u"}])
    review = "interaction_id,query,correction\na,Hi,Hello\n"
    assert "--kind outcomes" in ingest(review, "review.csv").error
    ingest(review, "review.csv", kind="outcomes")
    assert rows("select id, response, user_id from interactions") == [("a", "Bye", "u")]
    assert rows("select interaction_id, correction from outcomes") == [("a", "Hello")]
