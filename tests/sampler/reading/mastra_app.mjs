// The order-desk agent in Mastra. It is run from a folder that has the packages: `node THIS URL`.
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";

const url = process.argv[2];
const find_order = createTool({
  id: "find_order",
  description: "Looks an order up.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => {
    if (order === "raised") throw new Error("the order book is locked");
    return order === "returned" ? "Error: no such order" : "Shipped, with no errors.";
  },
});
const desk = new Agent({
  id: "desk",
  name: "desk",
  instructions: "You work at the order desk.",
  model: { id: "desk/desk-1", url: `${url}/v1`, apiKey: "key" },
  tools: { find_order },
});
const exporter = new OtelExporter({
  provider: { custom: { endpoint: `${url}/v1/traces`, protocol: "http/protobuf" } },
  signals: { logs: false },
});
const observability = new Observability({ configs: { otel: { serviceName: "desk", exporters: [exporter] } } });
const agent = new Mastra({ agents: { desk }, observability, logger: false }).getAgent("desk");

for (const order of ["found", "returned", "raised"]) await agent.generate(`Where is order ${order}`);
await (await agent.stream([{ role: "user", content: "Where is order found" }])).text;
await observability.shutdown();
