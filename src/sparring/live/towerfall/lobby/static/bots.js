// The bot routes of a room.

import { call, read } from "./api.js";

/** The levels and generations that the bot service can field, as `agentSelect` takes them. */
export async function botChoices(options) {
  const models = await read("/api/bots/models", options);
  const kindOf = ({ bot_type, generation }) =>
    bot_type === "rule_based" ? "Levels" : generation === null ? "Shipped" : "Generations";
  return models.map((model) => ({ ...model, kind: kindOf(model), name: model.model_id }));
}

const order = ({ kind, name }) => ({
  botType: kind === "Levels" ? "rule_based" : "neural_network",
  modelId: name,
});

export function botRoutes({ roomId, playerToken: token }) {
  const path = `/api/rooms/${roomId}/bots`;
  return {
    list: async (signal) => (await read(path, { token, signal, quiet: true })).bots,
    add: (agent, playerName) => call(path, { token, body: { ...order(agent), playerName } }),
    change: (id, agent) => call(`${path}/${id}`, { token, method: "PATCH", body: order(agent) }),
    remove: (id) => call(`${path}/${id}`, { token, method: "DELETE" }),
  };
}
