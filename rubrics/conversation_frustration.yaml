description: Does the user become frustrated with the agent, over the whole conversation?
scope: conversation
question: Over this whole conversation, how frustrated with the assistant did the user become, going by their own messages?

levels:
  angry:
    score: 0
    anchor: The user turned hostile, gave up on the assistant, or demanded a person because it had failed them.
    example: '"This is useless. Forget it, get me a human."'
  frustrated:
    score: 0.33
    anchor: The user complained about the assistant or kept repeating one point, and showed no relief by the end.
    example: '"I already told you twice that it is the March invoice."'
  friction:
    score: 0.67
    anchor: The user corrected the assistant or was impatient in passing, or was frustrated but ended satisfied.
    example: '"No, I meant the return flight." and later "Perfect, thanks."'
  calm:
    score: 1
    anchor: The user showed no irritation with the assistant in any turn.
    example: '"My parcel is a week late, which is really annoying. Can you find it?"'
pass_from: friction

guidance: |
  Quote the user's words. Do not infer a feeling from how good the assistant's replies were.
  Being upset about the problem itself, or disappointed by a policy, is not frustration with the assistant. Nor is a terse style.
  The turn in which it went wrong is the one whose reply first provoked the user, not the later one in which they complain.
