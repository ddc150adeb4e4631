from afterword.retrieval.rewriting import parse_rewrites


def test_a_reply_gives_its_distinct_queries_without_their_marks():
    reply = 'Queries:\n\n1. "Where is my card?"\n- Where is my card?\n\u2022 Card delivery\n5 days late\n4) Lost card'
    assert parse_rewrites(reply) == ["Where is my card?", "Card delivery", "5 days late"]
