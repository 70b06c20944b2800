// The headless Chromium that is on PATH or that CHROMIUM names, with a server of files for it on loopback.

import { execSync } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

const MIME_TYPES = { ".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm" };
// These give `performance.now` its finest resolution.
const ISOLATION = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
const PAGE = ["index.html", "page.js", "nervure.js", "nervure.wasm", "nervure-fused.wasm", "tests/checksum.js"];

/** The path of a file, from hosts/web. */
export const local = (name) => fileURLToPath(new URL(`../${name}`, import.meta.url));

export async function openBrowser() {
  // Only the page's files, and those that are shared, are served.
  const served = new Map(PAGE.map((name) => [`/${name}`, local(name)]));
  const server = createServer(async ({ url }, response) => {
    const path = served.get(url);
    const body = path && (await readFile(path).catch(() => undefined));
    const type = MIME_TYPES[extname(url)] ?? "application/octet-stream";
    response.writeHead(body ? 200 : 404, { "Content-Type": type, ...ISOLATION }).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  return {
    version: browser.version(),
    /** Gives a file a URL. */
    share(path) {
      const url = `/${served.size}${extname(path)}`;
      served.set(url, resolve(path));
      return url;
    },
    async newPage() {
      const page = await browser.newPage();
      page.setDefaultTimeout(120_000);
      await page.goto(`http://127.0.0.1:${server.address().port}/index.html`);
      return page;
    },
    async close() {
      await browser.close();
      server.close();
    },
  };
}
