import { api, NO_REFETCH, useQuery } from "@/api/client";
import { basePath, buildUrl, Field, Form, Notice, useParams } from "@/components";
import { AuthLayout } from "./AuthLayout";

/** Redirects to `next`, always on this origin. It does a full page load, because `next` may be a route under /auth. */
export function redirectAfterSignIn(next = "/") {
  location.replace(location.origin + basePath + (next.startsWith("/") ? next : "/"));
}

export default function SignIn() {
  const { next = "/", error } = useParams();
  const options = useQuery("get", "/auth/options", {}, NO_REFETCH);
  async function signIn(name: string, password: string) {
    await api.POST("/auth/sign-in", { body: { name, password } });
    redirectAfterSignIn(next);
  }
  return (
    <AuthLayout title="Sign in to Dagwatch">
      {options.data?.has_administrator === false && (
        <Notice title="There is no administrator yet">
          Open the link that <code>dagwatch serve</code> printed when it started.
        </Notice>
      )}
      {error && (
        <Notice tone="danger" title="Single sign-on failed">
          {error}
        </Notice>
      )}
      <Form
        submitLabel="Sign in"
        onSubmit={({ getText, getRawText }) => signIn(getText("name"), getRawText("password"))}
      >
        <Field label="Name">
          <input name="name" autoComplete="username" autoCapitalize="none" autoFocus required />
        </Field>
        <Field label="Password">
          <input name="password" type="password" autoComplete="current-password" required />
        </Field>
      </Form>
      {options.data?.has_oidc && (
        <a className="button" href={basePath + buildUrl("/auth/oidc/start", { next })}>
          Sign in with SSO
        </a>
      )}
    </AuthLayout>
  );
}
