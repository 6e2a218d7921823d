import { defineConfig } from "vite";

export default defineConfig({
  // Relative URLs resolve against the <base> that the server writes, so a path prefix needs no rebuild.
  base: "./",
  logLevel: "warn",
  resolve: { tsconfigPaths: true },
  build: {
    outDir: "../src/dagwatch/static",
    emptyOutDir: true,
    // The first versions with light-dark(), which the tokens use.
    target: ["chrome123", "firefox120", "safari17.5"],
    license: { fileName: "licenses.md" },
    assetsInlineLimit: 0,
    reportCompressedSize: false,
    chunkSizeWarningLimit: 700,
    // Libraries contain "use client" directives, which have no effect without server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
});
