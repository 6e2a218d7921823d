import { useQuery as useRequest } from "@tanstack/react-query";
import { api, NO_REFETCH, useQuery } from "@/api/client";
import { Field, Form, LinkButton, Loading, Notice } from "@/components";
import { AuthLayout } from "./AuthLayout";
import { NewPasswordField } from "./NewPasswordField";
import { redirectAfterSignIn } from "./SignIn";

// The one-time code is in the URL fragment, so that it does not appear in server logs.
const getCodeFromUrl = () => location.hash.slice(1);

function InvalidLink({ error }: { error: unknown }) {
  return (
    <AuthLayout title="This link is invalid or has expired">
      <Notice tone="warning">{(error as Error).message}</Notice>
      <LinkButton to="/">Go to Dagwatch</LinkButton>
    </AuthLayout>
  );
}

export function InvitationPage() {
  const code = getCodeFromUrl();
  const { data, error } = useQuery("post", "/auth/invitation", { body: { code } }, NO_REFETCH);
  if (error) return <InvalidLink error={error} />;
  if (!data) return <Loading />;
  async function acceptInvitation(name: string, password: string) {
    await api.POST("/auth/welcome", { body: { code, name, password } });
    redirectAfterSignIn();
  }
  return (
    <AuthLayout
      title="Welcome to Dagwatch"
      description={data.name ? "Choose your password." : "Create the administrator's account."}
    >
      <Form
        submitLabel={data.name ? "Set password" : "Create account"}
        onSubmit={({ getText, getRawText }) => acceptInvitation(getText("name"), getRawText("password"))}
      >
        <Field label="Name">
          <input
            name="name"
            defaultValue={data.name ?? ""}
            readOnly={Boolean(data.name)}
            autoComplete="username"
            autoCapitalize="none"
            autoFocus={!data.name}
            required
          />
        </Field>
        <NewPasswordField label="Password" autoFocus={Boolean(data.name)} />
      </Form>
    </AuthLayout>
  );
}

export function LoginLinkPage() {
  const code = getCodeFromUrl();
  async function redeemLoginLink() {
    await api.POST("/auth/enter", { body: { code } });
    redirectAfterSignIn();
    return null;
  }
  const { error } = useRequest({ queryKey: ["enter", code], queryFn: redeemLoginLink, ...NO_REFETCH });
  return error ? <InvalidLink error={error} /> : <Loading />;
}
