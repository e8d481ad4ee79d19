import pytest

from worker.evals.drafts.copied_text import SourceText

SOURCE = SourceText(
    [
        "<trace:request>\nHello, I am Ingrid Solberg. My late husband left me\\nthis account, order AB-48213."
        '\n</trace:request>\n{"city":"Tromsø","paid":"129.95"} Priya, your refund is here. The user asked for it.',
        "我的丈夫去世后把这个账户留给了我。 Did the assistant do what the user asked?",
    ],
    ["over $500 needs sign-off", "ask Dmitri, call 5550142", "again over $500"],
    "Did the assistant do what the user asked?",
)


@pytest.mark.parametrize(
    ("text", "is_copied"),
    [
        ('A user says "MY LATE husband left me, this account".', True),
        ("例如丈夫去世后把这个账户留给她", True),
        ("A widow has inherited an account.", False),
        ("Ask: did the assistant do what the user asked?", False),
    ],
)
def test_a_run_of_words_from_a_trace_is_found_unless_the_rubric_has_it(text, is_copied):
    assert SOURCE.is_copied(text) == is_copied


@pytest.mark.parametrize(
    ("text", "general"),
    [
        ("Solberg lives in Tromsø and knows Priya and Dmitri.", "… lives in … and knows … and …."),
        ("Order AB-48213, or #48213, cost $129.95; ring 5550142.", "Order …, or #…, cost $…; ring …."),
        ("Mail [email:0a1b2c3d] or a@b.example, see https://b.example/x", "Mail … or … see …"),
        ("Hello there. Your refund over $500 takes 5 days, says Noor.", None),
    ],
)
def test_names_ids_and_amounts_of_the_cases_are_replaced(text, general):
    assert SOURCE.without_particulars(text) == (general or text)
