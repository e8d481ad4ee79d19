import pytest

from judgecore.errors import UserError
from judgecore.settings import load_settings
from rubrics.editing import with_guidance
from rubrics.loader import built_in_names, load_rubric, load_rubrics

LINES = ["- Mind \"this\": a colon, # a hash and 'quotes' ü", "- {not: a mapping}"]
KEYS = "question: Good?\npass: Yes it is.\nfail: No it is not."


@pytest.mark.parametrize(
    "text",
    [
        f"# Ours.\n{KEYS}",
        f"# Ours.\nguidance: Short.  # Why.\n\n{KEYS}\n",
        f"---\n# Ours.\nguidance: >\n    Folded\n    text.\n\n# More.\n{KEYS}\n...\n",
        f"\ufeff# Ours.\nname:\nguidance:\n{KEYS}\n".replace("\n", "\r\n"),
        '{"question": "Good?", "pass": "Yes", "fail": "No"}',
        "question: Good?\nguidance: &same Be fair.\npass: *same\nfail: no\n",
    ],
)
def test_the_edited_text_loads_as_the_edited_rubric_and_keeps_comments(text, tmp_path):
    (tmp_path / "own.yaml").write_bytes(text.encode())
    edited = with_guidance(load_rubric(tmp_path / "own.yaml"), LINES)
    (tmp_path / "new.yaml").write_text(edited.text, encoding="utf-8")
    assert load_rubric(tmp_path / "new.yaml") == edited.rubric
    assert edited.rubric.name == "own"
    assert "\n".join(LINES) in edited.rubric.system
    assert all(comment in edited.text for comment in ("# Ours.", "# More.") if comment in text)


@pytest.mark.parametrize("name", built_in_names())
def test_a_built_in_rubric_gains_lines_and_loses_none(name):
    edited = with_guidance(load_rubric(name), LINES)
    added = [f"name: {name}", *(f"  {line}" for line in LINES)]
    assert [line for line in edited.text.splitlines() if line not in added] == edited.original.splitlines()


def rubrics_of(entries, folder):
    (folder / "tracejudge.yaml").write_text(f"rubrics: {entries}")
    return load_rubrics(load_settings(folder / "tracejudge.yaml"))


def test_applies_to_in_the_settings_is_the_same_as_in_a_copy_of_the_file(tmp_path):
    limited = rubrics_of("[{name: safety, applies_to: {service: [b, a]}}]", tmp_path)["safety"]
    (tmp_path / "safety.yaml").write_text(f"{limited.file.read_text()}applies_to: {{service: [a, b]}}")
    assert limited == load_rubric(tmp_path / "safety.yaml") != load_rubric("safety")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("{safety: {applies_to: {service: a}}}", "rubrics: expected a list .* applies_to: {service: support}}]$"),
        ("[{safety: {applies_to: {service: a}}}]", r"rubrics\[0\]: an entry with keys needs a `name`.*]$"),
        ("[3]", r"rubrics\[0\]: expected the name of a built-in rubric, or a file$"),
        ("[{name: safety, applies_to: [a]}]", "applies_to: expected lines of the form `key: value`$"),
        ("[{name: safety, applies_to: {servise: a}}]", "would never apply"),
        ("[safety]\nexport: {type: otlp}", "export: expected a list"),
        ("[safety]\nexport: [{url: x}]", "the key 'type' is missing"),
    ],
)
def test_a_mistake_is_explained_in_the_terms_of_the_file(entries, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rubrics_of(entries, tmp_path)
