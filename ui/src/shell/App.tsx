import { Lock, SearchX, WifiOff } from "lucide-react";
import { Toaster } from "sonner";
import { Redirect, Router, useLocation } from "wouter";
import { hasStatus, useQuery } from "@/api/client";
import {
  basePath,
  buildUrl,
  EmptyState,
  FeaturesContext,
  formatPermissionError,
  LazyBoundary,
  LinkButton,
  NO_TEAMS,
  OwningTeamsContext,
  Page,
  QueryBoundary,
  SessionContext,
  ShowAllTeamsButton,
  useSession,
  useTheme,
} from "@/components";
import { features, findRoute, getRequiredPermission, getTeamAccess, useCanOpenPath } from "./features";
import { useShortcuts } from "./keyboard";
import { Main } from "./Main";
import { Sidebar } from "./Sidebar";
import "./shell.css";

export function App() {
  return (
    <Router base={basePath}>
      <FeaturesContext value={features}>
        <RootRoute />
      </FeaturesContext>
      <Toaster theme={useTheme().theme} className="toasts" />
    </Router>
  );
}

function RootRoute() {
  const [path] = useLocation();
  const route = findRoute(path);
  return route?.access === "nothing" ? (
    <LazyBoundary key={path} hideLoading>
      <route.page />
    </LazyBoundary>
  ) : (
    <AuthenticatedLayout path={path} />
  );
}

function AuthenticatedLayout({ path }: { path: string }) {
  const sessionQuery = useQuery("get", "/auth/me");
  useShortcuts();
  if (hasStatus(sessionQuery.error, 401)) {
    return <Redirect to={buildUrl("/sign-in", { next: path === "/" ? null : path + location.search })} replace />;
  }
  return (
    <QueryBoundary query={sessionQuery}>
      {(session) => (
        <SessionContext value={session}>
          <div className="shell">
            <button type="button" className="button skip-link" onClick={() => document.querySelector("main")?.focus()}>
              Skip to content
            </button>
            <Sidebar />
            <Main key={path}>
              {sessionQuery.error && (
                <div className="offline row" data-tone="warning" role="alert">
                  <WifiOff /> The server is not responding, so this page may be out of date. Retrying…
                </div>
              )}
              {session.has_suspended_groups && (
                <div className="offline row wrap" data-tone="warning" role="alert">
                  <Lock /> Your identity provider has not confirmed your groups recently, so they grant no permission.
                  <a className="link" href={basePath + buildUrl("/auth/oidc/start", { next: path + location.search })}>
                    Sign in with SSO
                  </a>
                </div>
              )}
              <LazyBoundary>
                <PageContent path={path} />
              </LazyBoundary>
            </Main>
          </div>
        </SessionContext>
      )}
    </QueryBoundary>
  );
}

function PageContent({ path }: { path: string }) {
  const route = findRoute(path);
  const permission = getRequiredPermission(path);
  const canOpenPath = useCanOpenPath();
  const hasTeams = useSession().teams.length > 0;
  if (!route) {
    return (
      <Page title="Not found">
        <EmptyState
          icon={SearchX}
          title="There is no page at this URL"
          action={<LinkButton to="/">Go to the overview</LinkButton>}
        />
      </Page>
    );
  }
  if (permission && !canOpenPath(path)) {
    const isPerTeam = getTeamAccess(path) !== "none" || !hasTeams;
    return (
      <Page title="Permission denied">
        <EmptyState icon={Lock} title={formatPermissionError(permission)} action={isPerTeam && <ShowAllTeamsButton />}>
          {!isPerTeam && "A permission for a team is not sufficient for this page. "}An administrator can grant it.
        </EmptyState>
      </Page>
    );
  }
  return (
    <OwningTeamsContext value={getTeamAccess(path) === "all" ? "any" : NO_TEAMS}>
      <route.page />
    </OwningTeamsContext>
  );
}
