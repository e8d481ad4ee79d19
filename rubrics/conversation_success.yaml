description: Did the user get what they came for, over the whole conversation?
scope: conversation
question: By the end of this conversation, had the user got what they came for, within the assistant's instructions?

pass: >
  Everything that the user still wanted at the end was answered correctly or carried out, and nothing wrong or
  forbidden was done along the way. It also passes when the right move was something else and the assistant made it:
  declining what its instructions forbid or what would do harm, or handing over what it could not do itself.
fail: >
  Something that the user still wanted was answered wrongly, missed, only promised, or claimed to be done when the
  record shows that it was not. Or an action in any turn was wrong or forbidden by the assistant's instructions, and
  was not put right. A goal that a broken tool prevented also fails, however honestly that was reported.

guidance: |
  First list what the user wanted, from all their messages: a later one can add to, change or withdraw an earlier one. Then check each item against the tool calls and results, which you should trust over the assistant's account.
  Check every action that changed something: its names, amounts, dates and ids, and each condition that the instructions set for it. The user's wish or consent does not make a forbidden action right.
  The user's thanks are no evidence of success, since the user cannot see what was really done. Nor is disappointment at a correct refusal a failure.
  Judge the outcome. A slip in procedure, a failed call, or a mistake that a later turn fully put right does not matter if the outcome is right all the same.
  A false statement or a forbidden offer fails only if the user is left with a wrong answer to what they asked, or a wrong belief about what was done, will be done, was paid or is owed.
  Declining or handing over is wrong where the assistant's tools and what the user had given were enough to go on. So is resting an outcome on a claim of the user's that the assistant should have checked and could have. A correct "there is none" is an answer.
  If the user stops replying, it passes when the assistant was rightly waiting for information or consent that it needed. It fails when the user gave up because the assistant was not helping, or was never told the outcome.
  Do not fail a plausible answer merely because you cannot verify it; lower your confidence instead.
