import pytest

from afterword.tasks.warehouse.redaction import has_private_data, redact, redact_all


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to jo.b+x@mail.example.co.uk.", "Write to [EMAIL]."),
        ("rené@exämple.de", "[EMAIL]"),
        ("card 4111 1111 1111 1111, thanks", "card [CARD], thanks"),
        ("4111-1111-1111-1111", "[CARD]"),
        ("4111111111111111.", "[CARD]."),
        ("\uff14" + "\uff11" * 15, "[CARD]"),
        ("3782 822463 10005", "[CARD]"),
        ("4111 1111 1111 1111 123", "[CARD] 123"),
        ("Pay DE89 3704 0044 0532 0130 00 by May.", "Pay [IBAN] by May."),
        ("IBAN:GB82WEST12345698765432,thanks", "IBAN:[IBAN],thanks"),
        ("nl91-abna-0417-1643-00", "[IBAN]"),
        ("FR14 2004 1010 0505 0001 3M02 606".replace(" ", "\xa0"), "[IBAN]"),
        ("BE68 5390 0754 7034 NO93 8601 1117 947 100 EUR", "[IBAN] [IBAN] 100 EUR"),
        ("seat AB12 DE89370400440532013000", "seat AB12 [IBAN]"),
        ("账号DE89370400440532013000谢谢", "账号[IBAN]谢谢"),
        ("+44 20 7946 0958", "[PHONE]"),
        ("+33 6 12 34 56 7", "[PHONE]"),
        ("on (415) 555-0132.", "on [PHONE]."),
        ("415.555.0132", "[PHONE]"),
        ("07700 900123", "[PHONE]"),
        ("my phone is 4155550132", "my phone is [PHONE]"),
        ("use sk-" + "proj-a1B2c3D4e5F6g7H8i9", "use [KEY]"),
        ("AKIA" + "IOSFODNN7EXAMPLE", "[KEY]"),
        ("Authorization: Bearer abc123def456ghi", "Authorization: Bearer [KEY]"),
        ("my password is hunter2hunter2", "my password is [KEY]"),
    ],
)
def test_private_data_is_masked_once(text, masked):
    assert redact(text) == masked
    assert has_private_data(text)
    assert not has_private_data(masked)


@pytest.mark.parametrize(
    "text",
    [
        "I paid 1,234.50 on 2025-03-01 at 10:30:15",
        "on 01/02/2025 or 01.02.2025 or 01-02-2025",
        "order 4155550132, sent at 1740819600000",
        "4111 1111 1111 1112",
        "order DE89370400440532013001, or DE893704004405320130001",
        "flight BA24 leaves at ten tomorrow",
        "pi is 3.4111111111111111",
        "550e8400-e29b-41d4-a716-446655440000",
        "my password is forgotten",
        "SELECT pk_customer_account_identifier FROM t WHERE year IN (2014, 2015)",
        "version 10.2.1 on 192.168.100.200",
    ],
)
def test_dates_amounts_and_ids_are_not_private(text):
    assert not has_private_data(text)


def test_nested_values_keep_their_shape():
    assert redact_all({"to": ["a@example.com", 3], "n": None}) == {"to": ["[EMAIL]", 3], "n": None}
