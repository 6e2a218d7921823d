import { type ReactNode, useLayoutEffect, useRef } from "react";

// Browsers restore only the window's scroll position, but the scroll container is <main>.
const scrollTops = new Map<string, number>();
let isHistoryNavigation = false;
addEventListener(
  "popstate",
  () => {
    isHistoryNavigation = true;
  },
  { capture: true },
);
addEventListener("pushState", () => {
  isHistoryNavigation = false;
});

export function Main({ children }: { children: ReactNode }) {
  const main = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    if (isHistoryNavigation) main.current?.scrollTo({ top: scrollTops.get(location.href) });
    // Focusing <main> enables keyboard scrolling and starts the tab order at the page content.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, []);
  return (
    <main ref={main} tabIndex={-1} onScroll={(event) => scrollTops.set(location.href, event.currentTarget.scrollTop)}>
      {children}
    </main>
  );
}
