import { type ReactNode, useEffect } from "react";
import logo from "@/shell/logo.svg";
import "./account.css";

/** The layout of the pages that need no session. */
export function AuthLayout({
  title,
  description,
  children,
}: {
  title: string;
  description?: string;
  children: ReactNode;
}) {
  useEffect(() => {
    document.title = `${title} · Dagwatch`;
  }, [title]);
  return (
    <main className="auth-layout">
      <header>
        <img src={logo} alt="" width={44} height={44} />
        <h1>{title}</h1>
        <p className="muted">{description}</p>
      </header>
      <div className="card card-body stack">{children}</div>
    </main>
  );
}
