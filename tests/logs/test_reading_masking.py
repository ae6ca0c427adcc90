import pytest

from forwhom.sources.masking import masked, masked_chat

PHONES = [
    *("030 12345678", "0171/1234567", "0171-123 45 67", "(030) 1234567", "089 / 12 34 56 78", "017112345678"),
    *("+49 (0)30 1234 5678", "+49 171/1234567", "0049 171 1234567", "+4917112345678", "0171\xa01234567"),
    *("(415) 555-2671", "415-555-2671", "+1 415 555 2671", "4155552671", "020 7946 0958", "07700 900123"),
]
CARDS = ["4111 1111 1111 1111", "4111-1111-1111-1111", "5555555555554444", "3782 822463 10005", "378282246310005"]


@pytest.mark.parametrize(
    ("secret", "mark"),
    [*((each, "[phone]") for each in PHONES), *((each, "[card]") for each in CARDS), ("jörg.m+a@bär.de", "[email]")],
)
def test_what_identifies_is_masked(secret, mark):
    assert masked_chat(f"Meine ist {secret}. Danke") == f"Meine ist {mark}. Danke"
    assert masked_chat(f"Use:{secret}, please") == f"Use:{mark}, please"


@pytest.mark.parametrize(
    "text",
    [
        *("400 mg 1-0-1", "0,25 mg", "0.125 0.250 0.500 mg", "100 200 1000 mg", "250-500-1000 mg", "1.000.000 IE"),
        *("1.299,00 €", "$1,234,567.89", "01.02.2024", "01/02/2024 10:30", "2024-01-02 10:30:00", "0800-1200"),
        *("order 4155552671", "Bestellnummer: 0123456789", "Rechnung Nr. 0301234567", "302-1234567-1234567"),
        *("ORD-2024-001234", "PZN 01234567", "EAN 4006381333931", "4111 1111 1111 1112", "ask @doctor_ann"),
    ],
)
def test_doses_prices_dates_and_orders_stay(text):
    assert masked_chat(text) == text


def test_a_card_is_found_between_other_numbers():
    assert masked_chat("in 2024 4111 1111 1111 1111 123 12/27") == "in 2024 [card] 123 12/27"
    assert masked_chat("order 4111 1111 1111 1111") == "order [card]"


def test_posts_are_masked_without_cards():
    assert masked("4111 1111 1111 1111 @ann") == "4111 1111 1111 1111 [user]"
