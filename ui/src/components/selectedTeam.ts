import { useSyncExternalStore } from "react";
import { api, queryClient } from "@/api/client";

const STORAGE_KEY = "dagwatch-team";
const HEADER = "Dagwatch-Team";

/** The request options that make one request ignore the selected team. */
export const ALL_TEAMS = { headers: { [HEADER]: "" } };

// Storage is read once, so that a choice in another tab does not change what this tab's actions apply to.
let selectedTeam = sessionStorage.getItem(STORAGE_KEY) ?? localStorage.getItem(STORAGE_KEY) ?? "";
const teamEvents = new EventTarget();

api.use({
  onRequest({ request }) {
    if (selectedTeam && !request.headers.has(HEADER)) request.headers.set(HEADER, encodeURIComponent(selectedTeam));
  },
});

/** Narrows every page to the team `name`. An empty name selects everything that the user can see. */
export function selectTeam(name: string) {
  if (name === selectedTeam) return;
  selectedTeam = name;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(STORAGE_KEY, name);
  teamEvents.dispatchEvent(new Event("change"));
  // Query keys do not include the team, so the cached results belong to the previous one.
  queryClient.resetQueries({ predicate: ({ queryKey }) => queryKey[1] !== "/auth/me" });
}

function subscribeToTeam(listener: () => void) {
  teamEvents.addEventListener("change", listener);
  return () => teamEvents.removeEventListener("change", listener);
}

export const useSelectedTeam = () => useSyncExternalStore(subscribeToTeam, () => selectedTeam);
