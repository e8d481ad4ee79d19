"""Reads a model's recorded replies, and writes the prompts that still need one."""

import hashlib
import json

from judgecore.store import state


def prompt_id(call):
    """A reply counts only for the very prompt that it answered."""
    return hashlib.sha256(json.dumps([call.system, call.user]).encode()).hexdigest()[:12]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def read_replies(path):
    return {line["id"]: line["reply"] for line in json_lines(path.read_text())}


def prompt_records(calls_by_id, **shared):
    return [{"id": id, **shared, "system": call.system, "user": call.user} for id, call in sorted(calls_by_id.items())]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def fix_masking_key(connection):
    """A fixed key gives the same placeholders, and so the same prompts, at every run."""
    state.put(connection, "masking_key", "00" * 32)
