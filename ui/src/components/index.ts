// Graph, Chart, Code and Log depend on large libraries. Import them from their own files to keep code splitting.
export { toast } from "sonner";
export { Link } from "wouter";
export * from "./Button";
export * from "./Dialog";
export * from "./Feedback";
export * from "./Form";
export type * from "./feature";
export * from "./format";
export { useFieldErrors } from "./formErrors";
export * from "./Page";
export * from "./Slot";
export * from "./State";
export * from "./selectedTeam";
export * from "./session";
export * from "./Table";
export * from "./Time";
export * from "./theme";
export * from "./url";
