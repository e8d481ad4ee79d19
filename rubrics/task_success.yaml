description: Did the user get what they asked for?
question: Did the assistant do what the user asked, as far as it should have by the end of this record?

pass: >
  Every part of the request was answered correctly or carried out. It also passes when the right move was something
  else and the assistant made it: asking for information or consent that it really needed, handing over to a person or
  another agent, or declining what its instructions forbid or what would do harm.
fail: >
  The answer is wrong, misses a part of the request, answers another question, only promises the work, or claims what
  the record shows was not done. Or an action was wrong, forbidden by the assistant's instructions, or left undone. A
  task that a broken tool prevented also fails, however honestly that was reported.

guidance: |
  If the request only closes a conversation ("thanks"), judge whether the whole conversation met the user's goal.
  Trust tool calls and results over the assistant's account. Check names, amounts, dates and ids against the request.
  A failed call does not matter if the goal was then reached another way. A correct "there is none" is an answer.
  A run with no answer passes only if its last call rightly hands over, delivers the result itself, or is the right next step and has no result yet.
  Where there is a reference, the answer must agree with it in substance, not in wording.
  Do not fail a plausible answer merely because you cannot verify it; lower your confidence instead.
