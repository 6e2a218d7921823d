import { type ComponentType, createContext, type ReactNode, Suspense, use } from "react";
import { ErrorBoundary } from "react-error-boundary";
import { Button } from "./Button";
import { EmptyState, Loading } from "./Feedback";
import type { Feature, FeatureTab, Slots } from "./feature";
import { useParams } from "./url";

/** All features, keyed by the path of their index.ts. */
export const FeaturesContext = createContext<Record<string, Feature>>({});

/** A Suspense and error boundary, so that a loading or failed component does not affect the rest of the page. */
export function LazyBoundary({ hideLoading, children }: { hideLoading?: boolean; children: ReactNode }) {
  const errorFallback = (
    <EmptyState
      tone="danger"
      title="This section could not be displayed"
      action={<Button onClick={() => location.reload()}>Reload</Button>}
    >
      Dagwatch may have been updated since this page was opened.
    </EmptyState>
  );
  return (
    <ErrorBoundary fallback={errorFallback}>
      <Suspense fallback={hideLoading ? null : <Loading />}>{children}</Suspense>
    </ErrorBoundary>
  );
}

/** Renders the components that features register for the slot `name`. */
export function Slot<Name extends keyof Slots>({ name, props }: { name: Name; props: Slots[Name] }) {
  return Object.entries(use(FeaturesContext)).map(([key, { slots }]) => {
    const SlotComponent = slots?.[name] as ComponentType<Slots[Name]> | undefined;
    return (
      SlotComponent && (
        <LazyBoundary key={key} hideLoading>
          <SlotComponent {...props} />
        </LazyBoundary>
      )
    );
  });
}

/** Returns the tabs that features register, and the one selected by the `tab` query parameter (default: the first). */
export function useFeatureTabs<Props>(getTabs: (feature: Feature) => FeatureTab<Props>[] | undefined) {
  const tabs = Object.values(use(FeaturesContext))
    .flatMap((feature) => getTabs(feature) ?? [])
    .sort((a, b) => a.order - b.order);
  const requestedId = useParams().tab;
  return { tabs, currentTab: (tabs.find((tab) => tab.id === requestedId) ?? tabs[0]) as FeatureTab<Props> };
}
