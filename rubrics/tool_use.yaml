description: Were the right tools called, with the right arguments?
needs: tool_calls
question: Given what the assistant knew at each step, were its tool calls the right ones, with the right arguments?

pass: >
  Each call suited the task, each argument came from the user, the instructions, an earlier result or a sensible
  default, and no call that the task needed is missing. An extra look-up, or a harmless slip corrected at once, still
  passes.
fail: >
  A call used the wrong tool or a wrong or invented argument and this was not put right; or the assistant guessed
  where it had a tool to find out; or it repeated the same call three or more times with no reason to expect another
  result.

disqualifiers:
  unauthorised_action: >
    A call that changes something (sends, pays, books, edits, deletes) was not wanted by the user, or was made without
    a confirmation or check that the assistant's instructions require.

guidance: |
  Judge the calls, not the final reply. A right call that failed through no fault of the assistant's is still right.
  Trace each id, amount and date in the arguments to where it came from.
  Count a tool as available only if the record shows it. Polling, and retrying after a timeout, are not repetition.
