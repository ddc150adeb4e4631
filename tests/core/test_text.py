import pytest

from afterword.core.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_short_text_reads_the_same_however_it_was_saved(encoding):
    texts = ["", "é", "café", "5 €", "Não há ação", "Où est ma carte ?", "# coding: koi8-r\né", "a" * 9000 + "é"]
    assert [decode(text.encode(encoding)) for text in texts] == texts


def test_bytes_that_are_no_text_still_keep_their_ascii():
    assert decode(bytes(range(256)))[:128] == bytes(range(128)).decode()
