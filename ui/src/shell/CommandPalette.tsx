import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Command } from "cmdk";
import { useState } from "react";
import { NO_REFETCH } from "@/api/client";
import { navigateTo, useHasPermission } from "@/components";
import { searchFeatures, useNavEntries } from "./features";

/** Searches the navigation entries and each feature's `search` results, and opens the selected one. */
export default function CommandPalette({ onClose }: { onClose: () => void }) {
  const [searchText, setSearchText] = useState("");
  const [selectedUrl, setSelectedUrl] = useState("");
  const enabled = useHasPermission()("can_view_pipelines");
  const results = useQuery({
    queryKey: ["search", searchText],
    queryFn: () => searchFeatures(searchText.trim()),
    enabled,
    placeholderData: keepPreviousData,
    ...NO_REFETCH,
  });
  const pages = useNavEntries().filter((entry) => entry.label.toLowerCase().includes(searchText.trim().toLowerCase()));
  const options = [...pages.map((page) => ({ ...page, caption: "Page" })), ...(results.data ?? [])];
  function openResult(to: string) {
    onClose();
    navigateTo(to);
  }
  return (
    <Command.Dialog
      open
      onOpenChange={onClose}
      label="Search"
      shouldFilter={false}
      value={options.some((option) => option.to === selectedUrl) ? selectedUrl : options[0]?.to}
      onValueChange={setSelectedUrl}
      overlayClassName="backdrop"
      contentClassName="menu command-palette"
    >
      <Command.Input
        value={searchText}
        onValueChange={setSearchText}
        placeholder="Search DAGs, tasks, errors, notes and datasets…"
      />
      <Command.List>
        <Command.Empty className="empty muted">{results.error?.message ?? "No results."}</Command.Empty>
        {options.map(({ to, label, icon: Icon, caption }) => (
          <Command.Item key={to} value={to} className="menu-item" onSelect={() => openResult(to)}>
            <Icon />
            <span className="grow truncate">{label}</span>
            <span className="muted small">{caption}</span>
          </Command.Item>
        ))}
      </Command.List>
      <footer className="row muted small desktop-only">
        <kbd>J</kbd>
        <kbd>K</kbd> select the next or previous row <span className="grow" /> <kbd>/</kbd> focus the filter
      </footer>
    </Command.Dialog>
  );
}
