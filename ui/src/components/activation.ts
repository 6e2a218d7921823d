import { useRef, useState } from "react";

const DOUBLE_PRESS_MS = 500;

/**
 * Discards the rest of the current double click or double key press, wherever it lands. By then the action may have
 * finished, and the same position may hold Unpause instead of Pause, the next row, or a dialog's submit button.
 */
function discardRepeatedActivation() {
  const startedAt = performance.now();
  const listeners = new AbortController();
  const isRepeated = (event: Event) =>
    event instanceof KeyboardEvent
      ? ["Enter", " "].includes(event.key) && (event.repeat || event.timeStamp - startedAt < DOUBLE_PRESS_MS)
      : event instanceof MouseEvent && event.detail > 1;
  function filterEvent(event: Event) {
    if (!isRepeated(event)) return listeners.abort();
    event.preventDefault();
    event.stopPropagation();
  }
  for (const type of ["mousedown", "click", "keydown", "input"])
    window.addEventListener(type, filterEvent, { capture: true, signal: listeners.signal });
}

/** `runOnce` ignores a call while the promise of the previous call is pending, and the repeat of a double click. */
export function useSingleActivation() {
  const [isBusy, setBusy] = useState(false);
  // A second event can arrive before React has rendered `isBusy`.
  const isPending = useRef(false);
  async function runOnce(action: () => unknown) {
    if (isPending.current) return;
    discardRepeatedActivation();
    const result = action();
    if (!(result instanceof Promise)) return;
    isPending.current = true;
    setBusy(true);
    await result.finally(() => {
      isPending.current = false;
      setBusy(false);
    });
  }
  return { runOnce, isBusy };
}
