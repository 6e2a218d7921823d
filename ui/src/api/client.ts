import { QueryClient } from "@tanstack/react-query";
import createClient from "openapi-fetch";
import createHooks from "openapi-react-query";
import type { components, paths } from "./schema";

export type Schema = components["schemas"];

/** `field` is the dotted path of the invalid input, or null if the error is not about one input. */
export type InputError = { field: string | null; message: string };

/** Formats an error that is not shown beside its field. */
export function formatInputError({ field, message }: InputError) {
  const label = field?.split(".").findLast((part) => !/^\d+$/.test(part));
  return label ? `${label.charAt(0).toUpperCase()}${label.slice(1).replaceAll("_", " ")}: ${message}` : message;
}

/** Errors that a form shows beside its fields. Elsewhere, `message` is shown. */
export class FormError extends Error {
  constructor(readonly errors: InputError[]) {
    super(errors.map(formatInputError).join(" "));
  }
}

/** An HTTP error response, or a network error (status 0). */
export class ApiError extends FormError {
  constructor(
    readonly status: number,
    errors: InputError[],
  ) {
    super(errors);
  }
}

export const hasStatus = (error: unknown, status: number) => error instanceof ApiError && error.status === status;

async function readErrors(response: Response): Promise<InputError[]> {
  const body = await response.json().catch(() => null);
  if (typeof body?.detail === "string") return body.errors ?? [{ field: null, message: body.detail }];
  return [{ field: null, message: `The server responded with HTTP ${response.status}. Try again shortly.` }];
}

/** The typed API client. A failed request throws an ApiError. */
export const api = createClient<paths>({ baseUrl: document.baseURI });
api.use({
  async onResponse({ response }) {
    if (!response.ok) throw new ApiError(response.status, await readErrors(response));
  },
  onError: ({ request }) =>
    request.signal.aborted
      ? undefined
      : new ApiError(0, [{ field: null, message: "The Dagwatch server is unreachable. Check that it is running." }]),
});

const hooks = createHooks(api);

export const { useQuery } = hooks;

// The request is the cache key. `isPaged` keeps an infinite query's key distinct from a plain query's.
export const useInfiniteQuery: typeof hooks.useInfiniteQuery = (method, path, init, options) =>
  hooks.useInfiniteQuery(method, path, { ...init, isPaged: true } as typeof init, options);

/** useInfiniteQuery options for any endpoint that returns {items, next}. */
export const PAGINATION_OPTIONS = {
  initialPageParam: null,
  getNextPageParam: (page: { next?: string | null }) => page.next,
};

/** Options for data that is costly to fetch and rarely changes. */
export const NO_REFETCH = { refetchInterval: false, refetchOnWindowFocus: false } as const;

export const queryClient = new QueryClient({
  // Polling replaces retries. It continues while the browser is offline, because the server may be on localhost.
  defaultOptions: { queries: { refetchInterval: 5000, staleTime: 1000, retry: false, networkMode: "always" } },
});

export const refreshQueries = () => queryClient.invalidateQueries();
