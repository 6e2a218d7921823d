import type { Schema } from "@/api/client";
import { toast } from "@/components";

/** Awaits `request` and shows the server's result message in a toast. */
export async function showOperationResult(request: Promise<{ data?: Schema["OperationResult"] }>) {
  const { data } = await request;
  toast(data?.message, { duration: 8000 });
  return data;
}
