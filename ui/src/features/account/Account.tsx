import { useRef } from "react";
import { api, NO_REFETCH, useQuery } from "@/api/client";
import { Button, Card, DescriptionList, Field, Form, Page, Tag, toast, useSession } from "@/components";
import { NewPasswordField } from "./NewPasswordField";
import "./account.css";

export default function Account() {
  const { name, permissions, teams } = useSession();
  const hasOidc = useQuery("get", "/auth/options", {}, NO_REFETCH).data?.has_oidc;
  const usesOidc = useQuery("get", "/auth/me").data?.uses_oidc;
  const form = useRef<HTMLFormElement>(null);
  async function changePassword(current_password: string, password: string) {
    await api.POST("/auth/password", { body: { current_password, password } });
    form.current?.reset();
    toast.success("Password changed. Your other sessions were signed out.");
  }
  async function linkSingleSignOn() {
    const { data } = await api.POST("/auth/oidc/link");
    if (data) location.assign(data.url);
  }
  const memberTeams = teams.filter((team) => team.permissions.length > permissions.length);
  const permissionTags =
    permissions.length || memberTeams.length ? (
      <div className="row wrap">
        {permissions.map((permission) => (
          <Tag key={permission}>{permission}</Tag>
        ))}
        {memberTeams.map((team) => (
          <Tag key={team.id}>
            {team.permissions.at(-1)} for {team.name}
          </Tag>
        ))}
      </div>
    ) : (
      "None. An administrator can grant them."
    );
  return (
    <Page title="Account">
      <div className="stack narrow-page">
        <Card title="Profile">
          <DescriptionList items={{ Name: name, Permissions: permissionTags }} />
        </Card>
        {hasOidc && (
          <Card title="Single sign-on">
            {usesOidc ? (
              "This account is linked to your identity provider."
            ) : (
              <Button onClick={linkSingleSignOn}>Link single sign-on</Button>
            )}
          </Card>
        )}
        <Card title="Password">
          <Form
            ref={form}
            submitLabel="Change password"
            onSubmit={({ getRawText }) => changePassword(getRawText("current_password"), getRawText("password"))}
          >
            <Field label="Current password">
              <input name="current_password" type="password" autoComplete="current-password" required />
            </Field>
            <NewPasswordField label="New password" />
          </Form>
        </Card>
      </div>
    </Page>
  );
}
