import { Highlight } from "prism-react-renderer";

const EMPTY_THEME = { plain: {}, styles: [] };

export default function SyntaxHighlight({ text, language }: { text: string; language: string }) {
  return (
    <Highlight code={text} language={language} theme={EMPTY_THEME}>
      {({ tokens }) => (
        <>
          {tokens.map((line, lineIndex) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: lines have no other identity
            <div key={lineIndex}>
              {line.map((token, tokenIndex) => (
                // biome-ignore lint/suspicious/noArrayIndexKey: tokens have no other identity
                <span key={tokenIndex} data-token={token.types.join(" ")}>
                  {token.content}
                </span>
              ))}
            </div>
          ))}
        </>
      )}
    </Highlight>
  );
}
