import { build } from "esbuild";

const common = { bundle: true, minify: true, target: "es2022", logLevel: "warning" };
const folder = "../observatory/static";

// Both scripts import the same styles, so those are written once, on their own.
const script = { ...common, loader: { ".css": "empty" } };
const styles = await build({ ...common, entryPoints: ["src/mount.tsx"], outdir: folder, write: false });
const css = styles.outputFiles.find((file) => file.path.endsWith(".css")).text;

await Promise.all([
  build({ ...script, entryPoints: ["src/widget.ts"], format: "esm", outfile: `${folder}/widget.js` }),
  build({ ...script, entryPoints: ["src/report.ts"], format: "iife", outfile: `${folder}/report.js` }),
  build({ ...common, entryPoints: ["src/fix.tsx"], format: "esm", outfile: `${folder}/fix.js` }),
  build({ ...common, stdin: { contents: css, loader: "css" }, outfile: `${folder}/explorer.css` }),
]);
