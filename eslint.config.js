import { readFileSync } from "node:fs";
import path from "node:path";

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";

const PAGE_DIRECTORY = "noisyprompt/review/page";
const readPageFile = (name) => readFileSync(path.join(import.meta.dirname, PAGE_DIRECTORY, name), "utf8");
const countLines = (text) => text.split("\n").length;
const scriptNames = JSON.parse(`[${readPageFile("report.html").match(/for script_name in \((.*)\)/)[1]}]`);
const lineRangesByPath = new Map();

// report.html concatenates the scripts into one scope, so no-undef and no-unused-vars need all of them. Each file is
// linted inside that concatenation, and gets the messages on its own lines.
const concatenationProcessor = {
  meta: { name: "concatenate-page-scripts" },
  preprocess(text, filePath) {
    const scriptIndex = scriptNames.indexOf(path.basename(filePath, ".js"));
    if (scriptIndex < 0) throw new Error(`report.html does not include ${filePath}.`);
    const sources = scriptNames.map((name, index) => (index === scriptIndex ? text : readPageFile(`${name}.js`)));
    const lineOffset = sources.slice(0, scriptIndex).reduce((sum, source) => sum + countLines(source), 0);
    lineRangesByPath.set(filePath, { lineOffset, lineCount: countLines(text) });
    return [sources.join("\n")];
  },
  postprocess([messages], filePath) {
    const { lineOffset, lineCount } = lineRangesByPath.get(filePath);
    return messages
      .filter(({ line }) => line > lineOffset && line <= lineOffset + lineCount)
      .map((message) => ({
        ...message,
        line: message.line - lineOffset,
        endLine: message.endLine && message.endLine - lineOffset,
      }));
  },
};

export default defineConfig(js.configs.recommended, {
  files: [`${PAGE_DIRECTORY}/*.js`],
  processor: concatenationProcessor,
  languageOptions: { sourceType: "script", globals: globals.browser, parserOptions: { ecmaFeatures: { impliedStrict: true } } },
  rules: { eqeqeq: "error", "no-shadow": "error", "prefer-const": "error" },
});
