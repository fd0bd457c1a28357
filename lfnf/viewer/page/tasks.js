// The scheduling of asynchronous tasks.

import { showError } from "./dom.js";

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

// Returns a function that runs the async `task`, one run at a time. All calls during a run cause
// one further run, so stale requests are never queued.
export function coalesceCalls(task) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      await task().catch(showError);
    }
    isRunning = false;
  };
}
