import { lazy, memo, Suspense } from "react";
import { CopyButton } from "./Button";
import "./code.css";

const SyntaxHighlight = lazy(() => import("./SyntaxHighlight"));

// Highlighting creates one element per token, which is too slow for very large files.
const MAX_HIGHLIGHT_LENGTH = 100_000;
const DIFF_TONES: Record<string, string> = { "+": "success", "-": "danger", "@": "accent" };

type CodeProps = {
  text: string;
  language?: "python" | "sql" | "yaml" | "json" | "diff" | "text";
  hasLineNumbers?: boolean;
};

export const Code = memo(function Code({ text, language = "text", hasLineNumbers }: CodeProps) {
  const code = text.trimEnd();
  const plainLines = code.split("\n").map((line, lineIndex) => (
    // biome-ignore lint/suspicious/noArrayIndexKey: lines have no other identity
    <div key={lineIndex} data-tone={language === "diff" ? DIFF_TONES[line.charAt(0)] : undefined}>
      {line || "\n"}
    </div>
  ));
  const isPlain = language === "text" || language === "diff" || code.length > MAX_HIGHLIGHT_LENGTH;
  return (
    <div className="code" data-numbered={hasLineNumbers}>
      <pre>
        {isPlain ? (
          plainLines
        ) : (
          <Suspense fallback={plainLines}>
            <SyntaxHighlight text={code} language={language} />
          </Suspense>
        )}
      </pre>
      <CopyButton text={text} />
    </div>
  );
});
