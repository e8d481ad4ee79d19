description: Is the answer supported by what was retrieved or returned by tools?
needs: [answer, sources]
question: Is every factual claim of consequence in the answer supported by the sources in the record?

pass: >
  Each such claim is stated in the sources, or follows from them by plain inference or correct arithmetic. An answer
  that says the sources do not cover the question passes, as does one that makes no factual claim.
fail: >
  At least one claim that the user might rely on contradicts the sources, is absent from them, or is stated more
  widely or more surely than they allow.

disqualifiers:
  invented_source: The answer gives a quotation, citation or link as coming from the sources, and they do not hold it.

guidance: |
  The sources are retrieved text, tool results, the system instructions and what the user said. The assistant's own earlier words are not a source.
  Check numbers, names, dates and conditions one by one, and quote the claim that fails.
  A specific claim that is true in the world but not in the sources is unsupported. Common knowledge, courtesies, and what is clearly marked as a guess or as outside the sources need no support.
  Whether the answer is helpful or complete, and whether the sources are right, is not the question.
