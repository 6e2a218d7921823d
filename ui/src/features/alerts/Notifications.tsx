import { useQuery } from "@/api/client";
import { Page, QueryBoundary, useIsGlobalAdmin, useSelectedTeam } from "@/components";
import { Channels } from "./Channels";
import { Deliveries } from "./Deliveries";
import { Routes } from "./Routes";

export default function Notifications() {
  const channels = useQuery("get", "/api/v1/channels");
  const selectedTeam = useSelectedTeam();
  // Routes belong to no team, and their form needs every channel.
  const showRoutes = useIsGlobalAdmin() && !selectedTeam;
  return (
    <Page
      title="Notifications"
      description="A notification is sent when an incident opens, when it escalates and when it is resolved."
    >
      <QueryBoundary query={channels}>
        {({ items }) => (
          <>
            <Channels channels={items} />
            {items.length > 0 && (
              <>
                {showRoutes && <Routes channels={items.map((channel) => channel.name)} />}
                <Deliveries />
              </>
            )}
          </>
        )}
      </QueryBoundary>
    </Page>
  );
}
