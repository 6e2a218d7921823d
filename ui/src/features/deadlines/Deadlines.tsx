import { CalendarClock, Plus } from "lucide-react";
import { useState } from "react";
import { useQuery } from "@/api/client";
import { Button, Card, EmptyState, Page, QueryBoundary, SearchFilter, useParams } from "@/components";
import { DeadlineCard } from "./DeadlineCard";
import { DeadlineDialog } from "./DeadlineDialog";
import { compareByUrgency, formatTarget } from "./format";

const MIN_COUNT_FOR_SEARCH = 6;
const PAGE_SIZE = 20;

export default function Deadlines() {
  const deadlines = useQuery("get", "/api/v1/deadlines");
  const searchText = (useParams().q ?? "").toLowerCase();
  const [isAdding, setAdding] = useState(false);
  const [limit, setLimit] = useState(PAGE_SIZE);
  return (
    <Page
      title="Deadlines"
      description="Dagwatch forecasts whether each dataset, DAG or task will complete by its due time."
      actions={
        <Button variant="primary" icon={Plus} permission="can_admin" onClick={() => setAdding(true)}>
          Add deadline
        </Button>
      }
    >
      <QueryBoundary query={deadlines}>
        {({ items }) => {
          const matches = items.filter((item) =>
            `${item.name} ${formatTarget(item)}`.toLowerCase().includes(searchText),
          );
          return (
            <>
              {(searchText || items.length >= MIN_COUNT_FOR_SEARCH) && (
                <div className="row">
                  <SearchFilter label="Search deadlines" />
                </div>
              )}
              {matches
                .sort(compareByUrgency)
                .slice(0, limit)
                .map((item) => (
                  <DeadlineCard key={item.name} deadline={item} />
                ))}
              {matches.length > limit && (
                <Button variant="ghost" onClick={() => setLimit(limit + PAGE_SIZE)}>
                  Show more
                </Button>
              )}
              {!matches.length && (
                <Card>
                  <EmptyState icon={CalendarClock} title={searchText ? "No matching deadlines" : "No deadlines yet"}>
                    {searchText
                      ? "Search for part of the name."
                      : "Set a due time for a dataset, DAG or task. Dagwatch alerts when the forecast shows that it is at risk."}
                  </EmptyState>
                </Card>
              )}
            </>
          );
        }}
      </QueryBoundary>
      {isAdding && <DeadlineDialog onClose={() => setAdding(false)} />}
    </Page>
  );
}
