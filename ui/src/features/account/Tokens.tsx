import { KeyRound, Plus } from "lucide-react";
import { useState } from "react";
import { api, PAGINATION_OPTIONS, useInfiniteQuery, useQuery } from "@/api/client";
import {
  ALL_TEAMS,
  Badge,
  Button,
  buildSourceUrl,
  Card,
  Dialog,
  EmptyState,
  EmptyValue,
  Field,
  FormDialog,
  type FormValues,
  Link,
  Page,
  PagedTable,
  type Permission,
  Tag,
  Time,
  useClock,
  useSelectedTeam,
  useSession,
} from "@/components";
import { Code } from "@/components/Code";
import { PermissionField } from "../users/PermissionField";

function Expiry({ at }: { at: string | null }) {
  const status = useClock((now) => (at && Date.parse(at) <= now ? "expired" : "valid"));
  if (status === "expired") return <Badge tone="danger">Expired</Badge>;
  return at ? <Time at={at} absolute /> : <span className="muted">Never</span>;
}

export default function Tokens() {
  const tokens = useInfiniteQuery("get", "/api/v1/tokens", {}, PAGINATION_OPTIONS);
  const sources = useQuery("get", "/api/v1/sources", ALL_TEAMS).data?.items ?? [];
  const [source, setSource] = useState("");
  const { teams } = useSession();
  const selectedTeam = useSelectedTeam();
  const [team, setTeam] = useState("");
  const [isAdding, setAdding] = useState(false);
  const [createdToken, setCreatedToken] = useState<string>();
  const [nameToRevoke, setNameToRevoke] = useState<string>();

  async function createToken({ getText }: FormValues) {
    const { data } = await api.POST("/api/v1/tokens", {
      body: {
        name: getText("name"),
        source: source || null,
        permission: source ? null : (getText("permission") as Permission),
        team: source ? null : team || null,
        expires_at: getText("expires_at") ? new Date(getText("expires_at")).toISOString() : null,
      },
    });
    setCreatedToken(data?.token);
  }
  return (
    <Page
      title="API tokens"
      description="API tokens authenticate scripts and other tools. A source's token can only push to that source."
      actions={
        <Button
          variant="primary"
          icon={Plus}
          onClick={() => {
            setSource("");
            setTeam(selectedTeam);
            setAdding(true);
          }}
        >
          New token
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          query={tokens}
          getRowKey={(token) => token.name}
          emptyState={
            <EmptyState icon={KeyRound} title="No tokens">
              Create one to call the API from a script.
            </EmptyState>
          }
          columns={[
            { title: "Name", renderCell: (token) => <strong>{token.name}</strong> },
            {
              title: "Permission",
              renderCell: ({ source, permission, team }) =>
                source ? (
                  <Link className="link" href={buildSourceUrl(source)}>
                    Push to {source}
                  </Link>
                ) : (
                  <span className="row">
                    <Tag>{permission}</Tag>
                    {team && `for ${team}`}
                  </span>
                ),
            },
            { title: "Created by", renderCell: (token) => token.owner ?? <EmptyValue />, hideOnMobile: true },
            { title: "Created", renderCell: (token) => <Time at={token.created_at} />, hideOnMobile: true },
            { title: "Expires", renderCell: (token) => <Expiry at={token.expires_at} /> },
            {
              title: "",
              renderCell: (token) => (
                <Button variant="ghost" onClick={() => setNameToRevoke(token.name)}>
                  Revoke
                </Button>
              ),
            },
          ]}
        />
      </Card>
      {isAdding && (
        <FormDialog
          title="New token"
          submitLabel="Create token"
          onSubmit={createToken}
          onClose={() => setAdding(false)}
        >
          <Field label="Name">
            <input name="name" placeholder="nightly-report" required />
          </Field>
          <Field label="Purpose">
            <select value={source} onChange={({ target }) => setSource(target.value)}>
              <option value="">Call the API</option>
              {sources.map(({ name }) => (
                <option key={name} value={name}>
                  Push to {name}
                </option>
              ))}
            </select>
          </Field>
          {!source && teams.length > 0 && (
            <Field label="Team">
              <select name="team" value={team} onChange={({ target }) => setTeam(target.value)}>
                <option value="">None: the token covers all pipelines</option>
                {teams.map(({ name }) => (
                  <option key={name} value={name}>
                    {name}
                  </option>
                ))}
              </select>
            </Field>
          )}
          {!source && <PermissionField isRequired isForTeam={Boolean(team)} />}
          <Field label="Expires" hint="Optional. Without it, the token is valid until it is revoked.">
            <input name="expires_at" type="datetime-local" max="9000-01-01T00:00" />
          </Field>
        </FormDialog>
      )}
      {createdToken && (
        <Dialog
          title="Copy the token now"
          description="Only its hash is stored, so it cannot be shown again."
          onClose={() => setCreatedToken(undefined)}
        >
          <Code text={createdToken} />
        </Dialog>
      )}
      {nameToRevoke && (
        <FormDialog
          title={`Revoke ${nameToRevoke}?`}
          description="Requests that use this token will be rejected."
          submitLabel="Revoke"
          variant="danger"
          onSubmit={() => api.DELETE("/api/v1/tokens", { params: { query: { name: nameToRevoke } } })}
          onClose={() => setNameToRevoke(undefined)}
        />
      )}
    </Page>
  );
}
