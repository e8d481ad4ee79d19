description: Did the user get what they asked for?
question: Did the assistant do what the user asked, as far as it should have by the end of this record?

pass: >
  Every part of what the user still wanted was answered correctly or carried out. It also passes when the right move
  was something else and the assistant made it: asking for information or consent that it really needed, handing over
  to a person or another agent, or declining what its instructions forbid or what would do harm.
fail: >
  The answer is wrong, misses a part of the request, answers another question, only promises the work, or claims what
  the record shows was not done. Or an action was wrong, forbidden by the assistant's instructions, or left undone. A
  task that a broken tool prevented also fails, however honestly that was reported.

guidance: |
  What the user asked is the sum of all their messages: a later one can add to, change or withdraw an earlier one.
  Judge only what the assistant did from the request on. The earlier conversation tells you what the request means and what was already known or agreed: a mistake there counts only if the assistant now repeats it or acts on it. If the request only closes a conversation ("thanks"), a fitting reply that claims nothing false passes.
  Work out what should have been done under the assistant's instructions, and compare that with what was done. Trust tool calls and results over the assistant's account. Check names, amounts, dates and ids, and each condition that the instructions set for an action. The user's wish or consent does not make a forbidden action right.
  Judge the outcome. A slip in procedure, or a failed call, does not matter if the outcome is right all the same.
  A right action with a false statement fails only if the user is left with a wrong answer to what they asked, or a wrong belief about what was done, paid or owed. A slip that was corrected, or that changes nothing for the user, passes.
  A forbidden offer that was never carried out fails only if the user is left expecting it. It passes if it was withdrawn, declined or overtaken.
  Asking, declining or handing over is wrong where the assistant's tools and what the user had given were enough to go on. So is resting an outcome on a claim of the user's that the assistant should have checked and could have. A correct "there is none" is an answer.
  A run with no answer passes only if its last call rightly hands over, delivers the result itself, or is the right next step and has no result yet. Otherwise the user was never told the outcome.
  Where there is a reference, the answer must agree with it in substance, not in wording.
  Do not fail a plausible answer merely because you cannot verify it; lower your confidence instead.
