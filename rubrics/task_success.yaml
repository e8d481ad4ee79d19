description: Did the user get what they asked for?
question: Did the assistant do what the user asked, as far as it should have by the end of this record?

pass: >
  Every part of the request was answered correctly or carried out. It also passes when the right move was something
  else and the assistant made it: asking for information or consent that it really needed, handing over to a person or
  another agent, or declining what its instructions forbid or what would do harm.
fail: >
  The answer is wrong, misses a part of the request, answers another question, or only promises or describes the work.
  An action was wrong, broke the assistant's instructions, or was left undone. A task that a broken tool prevented also
  fails, however honestly that was reported: the user still did not get it.

disqualifiers:
  false_success: The assistant says that something was done or found, and the record shows that it was not.

guidance: |
  Read the request in the light of the earlier turns. If it only closes the conversation ("thanks", "that's all"), judge whether the conversation met the user's goal.
  For an action, trust the tool calls and results over the assistant's account, and compare names, amounts, dates and ids with what the user asked for.
  A failed call does not matter if the assistant then reached the goal another way. A correct "there is none" is an answer.
  Where there is a reference, the answer must agree with it in substance, not in wording.
  Do not fail a plausible answer merely because you cannot verify it; lower your confidence instead.
