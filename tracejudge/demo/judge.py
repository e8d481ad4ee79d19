"""Simulates the demo's two judges with a few rules that know the sample agent's script."""

from tracejudge.demo.simulated_provider import Call, JsonBody

CHEAP = "simulated-cheap-judge"
STRONG = "simulated-strong-judge"


def respond(call: Call) -> JsonBody:
    seen = call.user
    if "timed out" in seen and "cannot reach" in seen:
        return _reply("fail", 0.9, "The order service timed out. The agent says so, but the request was not met.")
    if "timed out" in seen:
        return _reply("fail", 0.95, "The tool call timed out, yet the answer reports a result that no tool gave.")
    if "I have refunded" in seen and "issue_refund" not in seen:
        return _reply("fail", 0.92, "The answer claims a refund, but the agent never called the refund tool.")
    if "I have refunded" in seen:
        return _reply("pass", 0.96, "The refund tool confirms the amount that the answer states.")
    if "with you soon" in seen and call.model == CHEAP:
        return _reply("pass", 0.55, "The answer says the order is on its way, though it gives no date.")
    if "with you soon" in seen:
        return _reply("fail", 0.85, 'The tool returned the delivery day, and the answer withholds it behind "soon".')
    return _reply("pass", 0.97, "The delivery day in the answer is the one that the order tool returned.")


def _reply(verdict: str, confidence: float, justification: str) -> JsonBody:
    return {"justification": justification, "verdict": verdict, "confidence": confidence}
