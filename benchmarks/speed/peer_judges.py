"""Runs in the peers' environment: python peer_judges.py PEER BASE_URL KEY PROMPTS_FILE IN_FLIGHT"""

import asyncio
import json
import sys
from pathlib import Path

import httpx2
import openai

MODEL = "gpt-6-luna"
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["pass", "fail"]}},
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}


async def phoenix_evals(connection, rubric):
    """Its rate limiter lifted, and its evaluator called directly, which is quicker than its data-frame executor."""
    from phoenix.evals import LLM, create_classifier

    http_client = connection.pop("http_client")
    llm = LLM(
        provider="openai",
        model=MODEL,
        initial_per_second_request_rate=1e6,
        async_client_kwargs={"http_client": http_client},
        **connection,
    )
    template = rubric.replace("{", "(").replace("}", ")") + "\n{trace}"
    classifier = create_classifier(name="success", prompt_template=template, llm=llm, choices={"pass": 1, "fail": 0})

    async def judge(trace):
        return (await classifier.async_evaluate({"trace": trace}))[0].score

    return judge


async def deepeval(connection, rubric):
    """With its steps given, so that it makes one call a verdict, and with one client in place of one for each call."""
    from deepeval.metrics import GEval
    from deepeval.models import DeepEvalBaseLLM
    from deepeval.test_case import LLMTestCase, SingleTurnParams

    client = openai.AsyncOpenAI(**connection)

    class Model(DeepEvalBaseLLM):
        def load_model(self):
            return client

        def get_model_name(self):
            return MODEL

        def generate(self, prompt):
            raise NotImplementedError

        async def a_generate(self, prompt, schema=None):
            completion = await client.chat.completions.create(
                model=MODEL, messages=[{"role": "user", "content": prompt}]
            )
            return completion.choices[0].message.content

    model = Model()

    async def judge(trace):
        metric = GEval("task_success", [SingleTurnParams.INPUT], evaluation_steps=[rubric], model=model)
        return await metric.a_measure(LLMTestCase(input=trace), _show_indicator=False)

    return judge


async def bare_sdk(connection, rubric):
    client = openai.AsyncOpenAI(**connection)

    async def judge(trace):
        completion = await client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "system", "content": rubric}, {"role": "user", "content": trace}],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "verdict", "schema": SCHEMA, "strict": True},
            },
        )
        return json.loads(completion.choices[0].message.content)["verdict"]

    return judge


async def main(peer, base_url, key, prompts_file, in_flight):
    prompts = json.loads(Path(prompts_file).read_text())
    http_client = openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0))
    connection = {"base_url": base_url, "api_key": key, "http_client": http_client}
    judge = await {"phoenix-evals": phoenix_evals, "deepeval": deepeval, "openai SDK": bare_sdk}[peer](
        connection, prompts["rubric"]
    )
    traces = iter(prompts["traces"])

    async def work():
        for trace in traces:
            assert await judge(trace)

    await asyncio.gather(*(work() for _ in range(int(in_flight))))
    await http_client.aclose()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
