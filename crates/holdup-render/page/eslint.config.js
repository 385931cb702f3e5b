import js from "@eslint/js";
import globals from "globals";

// A name from a trace must never be read as markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...markup], "no-eval": "error", "prefer-const": "error" },
  },
  { files: ["test/*"], languageOptions: { globals: globals.node } },
];
