// The stepper's pane of code: the source where its text is known, the instructions, or both.

import { element } from "./base.js";
import { split, tabRow } from "./panes.js";
import { INSTRUCTIONS, SOURCE, createListing } from "./stepper_listing.js";

const textOf = (data) => (typeof data === "string" ? data : new TextDecoder().decode(data));
const wordsOf = (data) => (data?.byteLength ? new Uint32Array(data.buffer.slice(data.byteOffset, data.byteOffset + data.byteLength)) : null);

export function codePane(context) {
  const { model, watch, watchScene, command, ask, hasKernel, scene, chosenThread } = context;
  const file = () => model.get("_source") ?? {};
  const listingOf = (className, syntax, place) =>
    createListing(className, syntax, {
      onToggle: (line) => command("toggle_breakpoint", place(line)),
      onVisit: (line, backwards) => command("visit", place(line), backwards),
      lookUp: hasKernel && ((names) => ask("value_of", names, chosenThread(), scene().step)),
    });
  const source = listingOf("rr-source", SOURCE, (line) => `${file().name}:${line}`);
  const listing = listingOf("rr-listing", INSTRUCTIONS, (line) => line);

  const where = element("span", { className: "rr-clipped rr-muted" });
  const open = (title) => {
    source.node.hidden = title === "Instructions";
    listing.node.hidden = title === "Source";
  };
  const tabs = tabRow(context, "code", open, where);
  const both = split(context, "source and instructions", [source.node, listing.node], { down: 0.5 });
  const isOfFile = (place) => place && place.file === file().name;

  watch(["_text", "_runs"], () => listing.setText(textOf(model.get("_text")), wordsOf(model.get("_runs"))));
  watch("_source", () => {
    source.setText(file().text ?? "", file().runs);
    tabs.offer(file().text ? ["Source", "Instructions", "Both"] : ["Instructions"]);
  });
  watchScene(["_source", "_landmark"], () => {
    const { step, line, lastLine, place } = scene();
    listing.mark({ current: line, currentEnd: lastLine });
    source.mark({ current: isOfFile(place) ? place.line : undefined, isAtLandmark: step === model.get("_landmark")?.step });
    const isMissing = place && hasKernel && !isOfFile(place);
    where.textContent = place ? `${place.file}:${place.line}${isMissing ? " (text not found)" : ""}` : line ? `line ${line}` : "";
    where.title = isMissing ? "To see the source, pass its file or folder as sources=." : "";
  });
  watch(["breakpoints", "_landmark", "_source"], () => {
    const [breakpoints, { line, place } = {}] = [model.get("breakpoints") ?? [], model.get("_landmark")];
    const prefix = `${file().name}:`;
    const inFile = breakpoints.filter((each) => each.startsWith?.(prefix)).map((each) => Number(each.slice(prefix.length)));
    listing.mark({ breakpoints, landmark: line });
    source.mark({ breakpoints: inFile, landmark: isOfFile(place) ? place.line : undefined });
  });

  return {
    node: element("div", { className: "rr-pane" }, tabs.node, both.node),
    /** The current line as a breakpoint: of the source if only that shows. */
    currentLine: () => (listing.node.hidden && scene().place ? `${scene().place.file}:${scene().place.line}` : scene().line),
    reveal: () => [source, listing].forEach((each) => each.reveal()),
    close: () => [source, listing].forEach((each) => each.close()),
  };
}
