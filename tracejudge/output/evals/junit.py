"""Writes the CI gate's result as the JUnit XML that CI systems display."""

import re
from xml.etree import ElementTree

from tracejudge.output.terminal import printable, shorten
from worker.evals.gate import GateResult

# Beyond the control characters, these too are not allowed in XML, even escaped.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def junit_xml(result: GateResult) -> bytes:
    """The first test case is the gate itself, and the others are its items."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=f"tracejudge.{result.rubric}")

    def add(name: str, outcome: str | None, text: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=_clean(name))
        if outcome:
            ElementTree.SubElement(case, outcome, message=_clean(shorten(text, 200))).text = _clean(text)

    add("(gate)", None if result.passed else "failure", repr(result))
    for item, judgment in result.judgments.items():
        if judgment.error:
            add(item, "error", judgment.error)
        else:
            add(item, None if judgment.passed else "failure", f"{judgment.label}: {judgment.reasoning}")
    for item, reason in result.skipped.items():
        add(item, "skipped", reason)
    for count, path in {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}.items():
        suite.set(count, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))
