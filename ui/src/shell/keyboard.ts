import { useEffect } from "react";

function focusRow(offset: number) {
  const rows = [...document.querySelectorAll<HTMLElement>("main [data-row]")];
  rows[Math.max(0, rows.indexOf(document.activeElement as HTMLElement) + offset)]?.focus();
}

const SHORTCUTS: Record<string, () => void> = {
  "/": () => document.querySelector<HTMLElement>("main input[type=search]")?.focus(),
  j: () => focusRow(1),
  k: () => focusRow(-1),
};

export function useShortcuts() {
  useEffect(() => {
    function handleKeyDown(event: KeyboardEvent) {
      const isTyping = (event.target as Element).closest("input, textarea, select, [role=dialog], [role=menu]");
      const shortcut = SHORTCUTS[event.key];
      if (!shortcut || isTyping || event.metaKey || event.ctrlKey || event.altKey) return;
      event.preventDefault();
      shortcut();
    }
    addEventListener("keydown", handleKeyDown);
    return () => removeEventListener("keydown", handleKeyDown);
  }, []);
}
