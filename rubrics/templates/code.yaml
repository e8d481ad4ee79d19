# An exact check: it calls no model and costs nothing. Keep one of the lines under `check`.
description: Does the answer quote an order number?

check:
  regex: 'ORD-\d{6}'
  # not_regex: '(?i)as an AI language model'
  # json_schema: {type: object, required: [order_id]}
  # exact_match: ignore_case  # Or case_sensitive. Compares with `reference`.
  # python: {file: checks.py, function: check}  # def check(transcript) -> bool, or (bool, reason)
