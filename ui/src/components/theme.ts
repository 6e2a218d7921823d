import { useSyncExternalStore } from "react";

export type Theme = "system" | "light" | "dark";

const root = document.documentElement;
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
const themeEvents = new EventTarget();
const notifyListeners = () => themeEvents.dispatchEvent(new Event("change"));

root.dataset.theme = localStorage.getItem("dagwatch-theme") ?? "system";
darkModeQuery.addEventListener("change", notifyListeners);

export function setTheme(theme: Theme) {
  localStorage.setItem("dagwatch-theme", theme);
  root.dataset.theme = theme;
  notifyListeners();
}

function subscribeToTheme(listener: () => void) {
  themeEvents.addEventListener("change", listener);
  return () => themeEvents.removeEventListener("change", listener);
}

export function useTheme(): { theme: Theme; isDark: boolean } {
  const theme = useSyncExternalStore(subscribeToTheme, () => root.dataset.theme as Theme);
  const isSystemDark = useSyncExternalStore(subscribeToTheme, () => darkModeQuery.matches);
  return { theme, isDark: theme === "dark" || (theme === "system" && isSystemDark) };
}
