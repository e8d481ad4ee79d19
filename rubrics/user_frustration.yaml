description: Does the user show frustration with the agent?
needs: [answer, history]
question: How frustrated with the assistant is the user, going by the user's own messages?

levels:
  angry:
    score: 0
    anchor: The user is hostile to the assistant, gives up on it, or demands a person because it has failed them.
    example: '"This is useless. Forget it, get me a human."'
  frustrated:
    score: 0.33
    anchor: The user complains about the assistant, is sarcastic, or has to repeat or correct the same point again.
    example: '"I already told you twice that it is the March invoice."'
  friction:
    score: 0.67
    anchor: The user corrects the assistant or rephrases once, or is mildly impatient, without complaint.
    example: '"No, I meant the return flight."'
  calm:
    score: 1
    anchor: The user shows no irritation with the assistant.
    example: '"My parcel is a week late, which is really annoying. Can you find it?"'
pass_from: friction

guidance: |
  Quote the user's words. Do not infer a feeling from how good the assistant's replies were.
  Being upset about the problem itself, or disappointed by a policy, is not frustration with the assistant. Nor is a terse style.
  Give most weight to the latest messages. If the user was frustrated earlier and is now satisfied, say friction.
