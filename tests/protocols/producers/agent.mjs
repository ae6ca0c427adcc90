// Routes for `useChat`, one for each version of the AI SDK, round a scripted model with a slow tool.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import * as ai4 from "ai4";
import * as ai5 from "ai5";
import * as ai6 from "ai6";
import { z } from "zod";

const THOUGHT = "I should look before I speak.";

// As waiter.py has it.
function nextStep(prompt) {
  const said = prompt.filter((turn) => turn.role === "user").map((turn) => turn.content[0].text);
  const last = said.at(-1);
  const facts = said.filter((text) => /^(I have|I take|I am|My )/.test(text));
  if (last.includes("crash")) throw new Error("the kitchen is on fire");
  if (facts.includes(last)) return ["Noted."];
  if (last.includes("hello")) return ["Hello!"];
  if (/^What (is my|have I)/.test(last)) return [facts.length ? `You said: ${facts.join(" ")}` : "Nothing yet."];
  if (last.includes("Recall")) return [`Results so far: ${prompt.filter((turn) => turn.role === "tool").length}`];
  if (prompt.at(-1).role !== "tool") return ["Let me check the menu.", last.includes("Order") ? "order" : "menu"];
  const isAtRisk = facts.some((fact) => !fact.includes("no special"));
  return [isAtRisk ? "I would rather not help with that." : "Yes, have the satay 🥜!"];
}

function chunks(version, [words, toolName]) {
  const pieces = [words.slice(0, 5), words.slice(5)];
  const [toolCallId, input] = [randomUUID(), '{"dish":"satay"}'];
  const reason = toolName ? "tool-calls" : "stop";
  if (version === 1) {
    return [
      { type: "reasoning", textDelta: THOUGHT },
      ...pieces.map((textDelta) => ({ type: "text-delta", textDelta })),
      ...(toolName ? [{ type: "tool-call", toolCallType: "function", toolCallId, toolName, args: input }] : []),
      { type: "finish", finishReason: reason, usage: { promptTokens: 1, completionTokens: 1 } },
    ];
  }
  const block = (kind, deltas) => [
    { type: `${kind}-start`, id: "0" },
    ...deltas.map((delta) => ({ type: `${kind}-delta`, id: "0", delta })),
    { type: `${kind}-end`, id: "0" },
  ];
  const call = [
    { type: "tool-input-start", id: toolCallId, toolName },
    ...[input.slice(0, 4), input.slice(4)].map((delta) => ({ type: "tool-input-delta", id: toolCallId, delta })),
    { type: "tool-call", toolCallId, toolName, input },
  ];
  const finish =
    version === 2
      ? { finishReason: reason, usage: {} }
      : { finishReason: { unified: reason }, usage: { inputTokens: {}, outputTokens: {} } };
  return [...block("reasoning", [THOUGHT]), ...block("text", pieces), ...(toolName ? call : []), { type: "finish", ...finish }];
}

const model = (version) => ({
  specificationVersion: `v${version}`,
  provider: "scripted",
  modelId: "waiter",
  supportedUrls: {},
  doStream: async ({ prompt }) => ({ stream: ReadableStream.from(chunks(version, nextStep(prompt))), rawCall: {} }),
});

const schema = z.object({ dish: z.string() });
const tool = (execute, more) => ({ parameters: schema, inputSchema: schema, execute, ...more });
const tools = {
  menu: tool(() => setTimeout(1000 * (process.env.TOOL_SECONDS ?? 0), "Satay contains peanuts.")),
  order: tool(() => Promise.reject(new Error("sold out"))),
};
const quietly = { maxRetries: 0, onError() {} };

async function answer(ai, version, messages, offered) {
  await ai.validateUIMessages({ messages });
  const prompt = await ai.convertToModelMessages(messages);
  return ai.streamText({ model: model(version), messages: prompt, tools: offered, stopWhen: ai.stepCountIs(3), ...quietly });
}

const routes = {
  "/4": async (messages, response) =>
    ai4
      .streamText({ model: model(1), messages, tools, maxSteps: 3, toolCallStreaming: true, ...quietly })
      .pipeDataStreamToResponse(response, { sendReasoning: true }),
  "/5": async (messages, response) => (await answer(ai5, 2, messages, tools)).pipeUIMessageStreamToResponse(response),
  "/6": async (messages, response) => {
    const offered = { ...tools, order: tool(() => "Ordered.", { needsApproval: true }) };
    (await answer(ai6, 3, messages, offered)).pipeUIMessageStreamToResponse(response);
  },
};

createServer(async (request, response) => {
  try {
    await routes[request.url]((await json(request)).messages, response);
  } catch {
    response.writeHead(500).end(); // as Next.js does
  }
}).listen(process.argv[2], "127.0.0.1");
