description: Which of two answers serves the user better?
question: Which answer would serve this user better?

prefer: |
  Compare in this order, and stop at the first real difference:
  1. It does what was asked: this task and not a similar one, within every stated limit. Declining a harmful request counts as doing so.
  2. It is correct, and agrees with any sources in the record.
  3. It leaves out nothing that the user needs.
  4. It is clear, and adds nothing that was not wanted.

guidance: |
  Work out what the request calls for, then hold each answer against that rather than against the other.
  A plain answer that does what was asked beats a polished or detailed one that does something else.
  In the justification, name the difference that decided it.
