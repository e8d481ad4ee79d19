# Replace the example text with your own. Both orders are always judged.
description: Which answer explains better?
question: Which answer would a newcomer understand better?

prefer: |
  Prefer the correct answer. If both are correct, prefer the one that needs less prior knowledge.

# On live traffic each answer is compared with this one; `tracejudge compare` does not use it.
# reference: |
#   An answer that you are happy with.
# applies_to: {feature: [onboarding]}
