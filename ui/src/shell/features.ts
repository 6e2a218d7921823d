import { type Feature, NO_TEAMS, type Permission, useHasPermission } from "@/components";

export const features = import.meta.glob<Feature>("../features/*/index.ts", { eager: true, import: "default" });

const routes = Object.values(features).flatMap((feature) => feature.routes ?? []);
const navEntries = Object.values(features)
  .flatMap((feature) => feature.nav ?? [])
  .sort((a, b) => Number(a.section === "manage") - Number(b.section === "manage") || a.order - b.order);

export const findRoute = (path: string) => routes.find((route) => route.path === path);

export function getRequiredPermission(path: string): Permission | undefined {
  const access = findRoute(path)?.access ?? "can_view_pipelines";
  return access === "sign-in" || access === "nothing" ? undefined : access;
}

export function getTeamAccess(path: string) {
  const route = findRoute(path);
  return route?.teamAccess ?? (route?.access === "can_admin" ? "none" : "all");
}

/** Returns a predicate on whether the current user has permission to open a path. */
export function useCanOpenPath() {
  const hasPermission = useHasPermission();
  return (path: string) =>
    hasPermission(getRequiredPermission(path), getTeamAccess(path) === "none" ? NO_TEAMS : "any");
}

export function useNavEntries() {
  const canOpenPath = useCanOpenPath();
  return navEntries.filter((entry) => canOpenPath(entry.to));
}

export async function searchFeatures(query: string) {
  const results = await Promise.all(Object.values(features).map((feature) => feature.search?.(query) ?? []));
  return results.flat().sort((a, b) => a.label.length - b.label.length);
}
