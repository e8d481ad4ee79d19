# Replace the example text with your own. Three to five levels are as many as judges tell apart.
description: Can the user act on the answer?
question: How ready is the answer for the user to act on?

# The worst level scores 0. An anchor says what earns the level.
levels:
  vague:
    score: 0
    anchor: It gives no step that the user could take.
    example: '"There may be a problem with your settings."'
  partial:
    score: 0.5
    anchor: It gives a step, but leaves out something needed to take it.
    example: '"Reset your token."'
  ready:
    score: 1
    anchor: It gives every step, and says where each is done.
    example: '"Open Settings, then Tokens, and choose Reset."'

# The lowest level that counts as a pass.
pass_from: ready
