// The Markdown that models write, as DOM nodes. HTML stays text, an image becomes a link, and no input is slow.
import { copy, element } from "./dom.js";

const MAX_DEPTH = 16;
const MAX_COLUMNS = 64;

const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#<>+.!$-])/, // not brackets, which would spoil LaTeX
    /(?<ticks>`+)/,
    /!?\[(?<label>[^[\]\n]*)\]\((?<target>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"\n]*")?\)/,
    /(?<url>https?:\/\/(?:[^\s<>`*"()]|\([^\s<>()]*\))+(?<![.,;:!?_~'\]]))/,
    /(?<marks>\*+|_+|~~+)/,
  ].map((part) => part.source).join("|"),
  "g",
);

function link(target, children) {
  return element("a", children, { href: target, title: target, target: "_blank", rel: "noopener noreferrer" });
}

// Handles the run of emphasis marks at `index`. `openers` are the earlier runs in `nodes` that wait for their match.
function emphasize(text, index, marks, nodes, openers) {
  const mark = marks[0];
  const [before, after] = [text[index - 1] ?? " ", text[index + marks.length] ?? " "];
  // Leaves 2*3*4 and snake_case alone.
  const joins = (neighbour) => marks !== "**" && /[\p{L}\p{N}]/u.test(neighbour);
  let count = marks.length;
  while (count > 0 && /\S/.test(before) && !joins(after)) {
    const at = openers.findLastIndex((opener) => opener.mark === mark);
    if (at < 0) break;
    const opener = openers[at];
    const used = Math.min(2, count, opener.count);
    count -= used;
    opener.count -= used;
    openers.length = opener.count > 0 ? at + 1 : at;
    const inner = nodes.splice(opener.position + 1);
    nodes[opener.position] = mark.repeat(opener.count);
    nodes.push(element(mark === "~" ? "del" : used === 2 ? "strong" : "em", inner));
  }
  if (count > 0 && count <= 3 && /\S/.test(after) && !joins(before)) {
    if (openers.push({ mark, count, position: nodes.length }) > MAX_DEPTH) openers.shift();
  }
  nodes.push(mark.repeat(count));
}

function inline(text, inLink = false) {
  const nodes = [];
  const openers = [];
  const pattern = new RegExp(INLINE);
  let done = 0;
  for (let match; (match = pattern.exec(text)); done = pattern.lastIndex) {
    const { escaped, ticks, label, target, url, marks } = match.groups;
    nodes.push(text.slice(done, match.index));
    if (ticks) {
      const runs = /`+/g;
      runs.lastIndex = pattern.lastIndex;
      let end;
      while ((end = runs.exec(text)) && end[0] !== ticks);
      nodes.push(end ? element("code", [text.slice(pattern.lastIndex, end.index).replace(/^ (.+) $/, "$1")]) : ticks);
      if (end) pattern.lastIndex = runs.lastIndex;
    } else if (marks) {
      emphasize(text, match.index, marks, nodes, openers);
    } else if (!inLink && /^(https?:\/\/|mailto:)/i.test(target ?? url ?? "")) {
      nodes.push(link(target ?? url, label ? inline(label, true) : [target ?? url]));
    } else {
      nodes.push(escaped ?? match[0]);
    }
  }
  nodes.push(text.slice(done));
  return nodes.filter((node) => node !== "");
}

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/s;
const RULE = /^ {0,3}(?=([-*_]) *\1 *\1)(?:[- ]+|[* ]+|[_ ]+)$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;

const isBlank = (line) => line.trim() === "";
const dedent = (line, width) => line.slice(line[0] === "\t" ? 1 : Math.min(width, line.search(/[^ ]|$/)));

function cells(line) {
  return line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rules = cells(lines[at + 1]);
  const fits = rules.length <= MAX_COLUMNS && rules.length === cells(lines[at]).length;
  return fits && rules.every((rule) => /^:?-+:?$/.test(rule));
}

// The first line from `at` on that fails `test`.
function skip(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at++;
  return at;
}

// Each reader takes the lines and where its block starts, and returns the node and where the block ends.

function readCode(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]);
  const closes = (line) => /^(`+|~+)$/.test(line.trim()) && line.trim().startsWith(fence);
  const end = skip(lines, at + 1, (line) => !closes(line));
  const code = lines.slice(at + 1, end).map((line) => (indent ? dedent(line, indent.length) : line)).join("\n");
  const button = element("button", ["Copy"], { className: "quiet", onclick: () => copy(code, button) });
  const caption = element("figcaption", [element("span", [language]), button]);
  return [element("figure", [caption, element("pre", [element("code", [code])])], { dir: "ltr" }), end + 1];
}

function readHeading(lines, at) {
  const [, hashes, title] = HEADING.exec(lines[at]);
  return [element(`h${Math.min(hashes.length + 1, 6)}`, inline(title.trim())), at + 1]; // the page has the h1
}

function readQuote(lines, at, depth) {
  const end = skip(lines, at, (line) => QUOTE.test(line));
  return [container("blockquote", lines.slice(at, end).map((line) => line.replace(QUOTE, "")), depth), end];
}

function readList(lines, at, depth) {
  const first = ITEM.exec(lines[at])[2];
  const list = first ? element("ol", [], { start: Number(first) }) : element("ul");
  for (let item; (item = ITEM.exec(lines[at] ?? "")) && !item[2] === !first && !RULE.test(lines[at]); ) {
    // Models often indent by two under "1.", which is less than the standard asks.
    const inside = (line) => isBlank(line) || line[0] === "\t" || line.search(/[^ ]/) >= item[1].length + 2;
    const end = skip(lines, at + 1, inside);
    const rest = lines.slice(at + 1, end).map((line) => dedent(line, item[0].length));
    list.append(container("li", [lines[at].slice(item[0].length)].concat(rest), depth));
    at = end;
  }
  return [list, at];
}

function readTable(lines, at) {
  const sides = cells(lines[at + 1]).map((rule) => (!rule.endsWith(":") ? "" : rule[0] === ":" ? "center" : "right"));
  const row = (tag, line) => {
    const texts = cells(line);
    return element("tr", texts.map((text, i) => element(tag, inline(text), { className: sides[i] ?? "" })));
  };
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  const body = element("tbody", lines.slice(at + 2, end).map((line) => row("td", line)));
  const table = element("table", [element("thead", [row("th", lines[at])]), body]);
  return [element("div", [table], { className: "table" }), end];
}

function readParagraph(lines, at, depth) {
  const end = skip(lines, at + 1, (line, i) => !isBlank(line) && readerFor(lines, i, depth) === readParagraph);
  return [element("p", inline(lines.slice(at, end).join("\n"))), end];
}

function readerFor(lines, at, depth) {
  const line = lines[at];
  if (FENCE.test(line)) return readCode;
  if (HEADING.test(line)) return readHeading;
  if (RULE.test(line)) return () => [element("hr"), at + 1];
  if (depth < MAX_DEPTH && QUOTE.test(line)) return readQuote;
  if (depth < MAX_DEPTH && ITEM.test(line)) return readList;
  return startsTable(lines, at) ? readTable : readParagraph;
}

function readBlocks(lines, depth) {
  const blocks = [];
  for (let at = skip(lines, 0, isBlank); at < lines.length; ) {
    const [node, end] = readerFor(lines, at, depth)(lines, at, depth);
    blocks.push({ node, line: at });
    at = skip(lines, end, isBlank);
  }
  return blocks;
}

function container(tag, lines, depth) {
  return element(tag, readBlocks(lines, depth + 1).map((block) => block.node));
}

// Shows a text that only grows. More text can change the last two blocks, so only those are made again.
export class MarkdownView {
  #parent;
  #length = 0;
  #openText = "";
  #openNodes = [];

  constructor(parent) {
    this.#parent = parent;
  }

  show(text) {
    if (text.length === this.#length) return;
    const lines = (this.#openText + text.slice(this.#length)).split(/\r?\n/);
    const blocks = readBlocks(lines, 0);
    for (const node of this.#openNodes) node.remove();
    for (const { node } of blocks) this.#parent.append(node);
    const open = blocks.slice(-2);
    this.#length = text.length;
    this.#openText = lines.slice(open[0]?.line ?? 0).join("\n");
    this.#openNodes = open.map((block) => block.node);
  }
}
