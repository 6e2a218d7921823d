import { Check, ChevronsUpDown, LogOut, MenuIcon, Monitor, Moon, Search, Sun, UserRound, X } from "lucide-react";
import { lazy, useEffect, useState } from "react";
import { useLocation } from "wouter";
import { api } from "@/api/client";
import {
  Button,
  basePath,
  LazyBoundary,
  Link,
  Menu,
  MenuItem,
  MenuSeparator,
  type NavEntry,
  navigateTo,
  setTheme,
  toSentenceCase,
  useSession,
  useTheme,
} from "@/components";
import { useNavEntries } from "./features";
import logo from "./logo.svg";
import { TeamSwitcher } from "./TeamSwitcher";

const CommandPalette = lazy(() => import("./CommandPalette"));

const THEMES = [
  ["light", Sun],
  ["dark", Moon],
  ["system", Monitor],
] as const;

export function Sidebar() {
  const [path] = useLocation();
  const navEntries = useNavEntries();
  const [isOpen, setOpen] = useState(false);
  const [isSearching, setSearching] = useState(false);

  // biome-ignore lint/correctness/useExhaustiveDependencies: a change of path closes the mobile menu
  useEffect(() => setOpen(false), [path]);
  useEffect(() => {
    function handleKeyDown(event: KeyboardEvent) {
      if (event.key !== "k" || !(event.metaKey || event.ctrlKey)) return;
      event.preventDefault();
      setSearching((wasSearching) => !wasSearching);
    }
    addEventListener("keydown", handleKeyDown);
    return () => removeEventListener("keydown", handleKeyDown);
  }, []);

  const renderNavLink = ({ to, label, icon: Icon, relatedPaths = [], badge: Badge }: NavEntry) => (
    <Link
      key={to}
      href={to}
      className="nav-link"
      aria-current={[to, ...relatedPaths].includes(path) ? "page" : undefined}
    >
      <Icon />
      <span className="grow">{label}</span>
      {Badge && (
        <LazyBoundary hideLoading>
          <Badge />
        </LazyBoundary>
      )}
    </Link>
  );
  const manageEntries = navEntries.filter((entry) => entry.section === "manage");
  return (
    <aside className="sidebar" data-is-open={isOpen}>
      <div className="row">
        <Link href="/" className="brand row grow">
          <img src={logo} alt="" width={22} height={22} /> Dagwatch
        </Link>
        <Button
          className="mobile-only"
          variant="ghost"
          icon={Search}
          label="Search"
          onClick={() => setSearching(true)}
        />
        <Button
          className="mobile-only"
          variant="ghost"
          icon={isOpen ? X : MenuIcon}
          label="Menu"
          aria-expanded={isOpen}
          onClick={() => setOpen(!isOpen)}
        />
      </div>
      <nav aria-label="Main">
        <TeamSwitcher />
        <button type="button" className="nav-link nav-search desktop-only" onClick={() => setSearching(true)}>
          <Search />
          <span className="grow">Search</span>
          <kbd>{navigator.userAgent.includes("Mac") ? "⌘K" : "Ctrl K"}</kbd>
        </button>
        {navEntries.filter((entry) => entry.section === "watch").map(renderNavLink)}
        {manageEntries.length > 0 && <h2>Manage</h2>}
        {manageEntries.map(renderNavLink)}
        <AccountMenu />
      </nav>
      {isSearching && (
        <LazyBoundary hideLoading>
          <CommandPalette onClose={() => setSearching(false)} />
        </LazyBoundary>
      )}
    </aside>
  );
}

async function signOut() {
  await api.POST("/auth/sign-out");
  // A full page load clears the user's cached data from memory.
  location.assign(`${basePath}/sign-in`);
}

function AccountMenu() {
  const { name } = useSession();
  const { theme } = useTheme();
  const trigger = (
    <button type="button" className="nav-link nav-account">
      <span className="avatar" aria-hidden>
        {[...name][0]}
      </span>
      <span className="grow truncate">{name}</span>
      <ChevronsUpDown />
    </button>
  );
  return (
    <Menu trigger={trigger}>
      <MenuItem icon={UserRound} onClick={() => navigateTo("/account")}>
        Account
      </MenuItem>
      <MenuSeparator />
      {THEMES.map(([option, icon]) => (
        <MenuItem key={option} icon={icon} onClick={() => setTheme(option)}>
          <span className="grow">{toSentenceCase(option)} theme</span>
          {option === theme && <Check />}
        </MenuItem>
      ))}
      <MenuSeparator />
      <MenuItem icon={LogOut} onClick={signOut}>
        Sign out
      </MenuItem>
    </Menu>
  );
}
