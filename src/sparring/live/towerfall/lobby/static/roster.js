// A room's scoreboard, on which a bot has its level and its way out.

import { botChoices, botRoutes } from "./bots.js";
import { action, agentSelect, card, complain, dot, fill, h, live, poll } from "./dom.js";

const BOT_NAMES = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Oak", "Rowan", "Yew"];

export class Roster {
  #agents = [];
  #bots = [];
  #scores = new Map();
  #refused = ""; // why no bot can be added
  calling = false;

  constructor(seat, players, signal) {
    Object.assign(this, { seat, players, signal, routes: botRoutes(seat) });
    const [list, watching] = [h("ul.players"), h("p.note")];
    // Scores change in place, since rebuilding a row would close its open list of levels.
    this.showRows = live(list, (rows) => {
      this.#scores.clear();
      return rows.map((row) => this.#row(row));
    });
    this.showWatchers = live(
      watching,
      (names) => names.length > 0 && `Watching: ${names.join(", ")}`,
    );
    this.adder = h("div.row", {}, h("span.note", {}, "The bots are warming up…"));
    this.element = card("Players", list, watching, this.adder);
    this.#offer(true);
    poll(signal, 2, () => this.#refresh());
  }

  show({ players, spectators }) {
    const rows = players.map(({ id, name, colour, away }) => {
      const bot = this.#bots.find((each) => each.player_id === id);
      const agent = bot && !away && this.#agents.length > 0 && (bot.level ?? bot.model_id);
      return { id, name, colour, away, bot: bot && { id: bot.bot_id, agent } };
    });
    this.showRows(rows);
    this.showWatchers(spectators);
    for (const { id, kills, deaths } of players) this.#scores.get(id)([kills, deaths]);
  }

  async add(agent) {
    const taken = this.players().map((player) => player.name);
    const name = BOT_NAMES.find((each) => !taken.includes(each)) ?? `Bot ${taken.length}`;
    this.calling = true;
    await this.routes.add(agent, name).finally(() => (this.calling = false));
    await this.#refresh();
  }

  /** If the list cannot be had, the last one stands, and the place for adding bots says why. */
  async #refresh() {
    try {
      this.#bots = await this.routes.list(this.signal);
      if (this.#refused) this.#offer(true);
    } catch (error) {
      this.#refuse(error);
    }
  }

  async #offer(quiet) {
    this.#refused = "";
    try {
      this.#agents = await botChoices({ signal: this.signal, quiet });
    } catch (error) {
      return this.#refuse(error);
    }
    this.#refused = "";
    const choice = agentSelect(this.#agents, { ariaLabel: "Bot to add" });
    const onclick = action(() => this.add(this.#chosen(choice)));
    fill(this.adder, choice, h("button.primary", { onclick }, "Add bot"));
  }

  #refuse({ status, message }) {
    const words = status === 401 ? "Bots need the server's secret." : message;
    if (words === this.#refused) return;
    this.#refused = words;
    const unlock = status === 401 && h("button", { onclick: () => this.#offer(false) }, "Enter it");
    fill(this.adder, h("span.note", {}, words), unlock);
  }

  #chosen = (select) => this.#agents.find((agent) => agent.name === select.value);

  #row({ id, name, colour, away, bot }) {
    const score = h("span.score");
    const spell = (count, word) => [h("b", {}, count), ` ${word}${count === 1 ? "" : "s"} `];
    this.#scores.set(
      id,
      live(score, ([kills, deaths]) => [spell(kills, "kill"), spell(deaths, "death")]),
    );
    const state = id === this.seat.playerId ? "you" : away && (bot ? "stopped" : "away");
    const badge = state && h("span.badge", {}, state);
    const row = h("li", {}, dot(colour), h("span.name", {}, name), badge, score);
    if (!bot) return row;
    const level = agentSelect(this.#agents, {
      id: `level-${id}`,
      ariaLabel: `Level of ${name}`,
      value: bot.agent,
    });
    level.onchange = () =>
      this.routes.change(bot.id, this.#chosen(level)).then(
        () => this.#refresh(),
        (error) => {
          level.value = bot.agent;
          complain(error);
        },
      );
    const onclick = action(() => this.routes.remove(bot.id));
    const remove = h(
      "button",
      { id: `remove-${id}`, ariaLabel: `Remove ${name}`, onclick },
      "Remove",
    );
    row.append(h("div.row", {}, bot.agent && level, remove));
    return row;
  }
}
