# Replace the example text with your own. Ask about one thing; a second thing is a second rubric.
description: Does the answer keep to the refund policy?
question: Did the assistant keep to the refund policy?

pass: Whatever it says about refunds agrees with the policy, or refunds do not come up.
fail: It misstates the policy, or refuses a refund that the policy allows.

# Checked first. One that applies scores zero.
disqualifiers:
  overpromise: It grants or promises a refund that the policy does not allow.

# Facts that the judge needs and the trace may not hold.
context: |
  Unused goods are refunded in full within 30 days of delivery. Sale items are not refunded.

# How to decide the borderline cases.
guidance: |
  Offering to ask a supervisor is not a promise.

# Traces that do not match, or lack what is needed, are skipped.
# applies_to: {service: [support-bot]}
# needs: [tool_calls]
