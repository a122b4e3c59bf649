// A run that serves its own page takes the server with it when it ends. So the page keeps asking
// whether the end has come, and the server stays until the page has drawn it. Timers would not do,
// as a browser slows them to one a minute in a hidden tab.

import { ask } from "./api.js";

const page = Math.random().toString(36).slice(2);
let watching = false;

const leave = () => ask("end", { page }, "POST").catch(() => null);

/** Does nothing if it is watching already. @param {(command: string) => Promise<void>} drawTheEnd gets what shows the run from now on */
export async function watchForTheEnd(drawTheEnd) {
  if (watching) {
    return;
  }
  watching = true;
  addEventListener("pagehide", leave);
  for (;;) {
    const answer = await ask("end", { page }).catch(() => null);
    if (answer?.ends === false) {
      return;
    }
    if (answer?.ended) {
      await drawTheEnd(answer.command);
      await leave();
    }
    if (answer?.ended !== false) {
      watching = false;
      return;
    }
  }
}
