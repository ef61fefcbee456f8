"use strict";

// Children become text nodes unless they are elements, so no name or message is ever read as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const element = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en");
const brief = (number) => number.toLocaleString("en", { notation: "compact" });
const seconds = (moment) => Date.parse(moment) / 1000;
const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

function span(length) {
  if (length < 120) return `${Math.max(0, Math.round(length))} s`;
  if (length < 7200) return `${Math.round(length / 60)} min`;
  return length < 172800 ? `${(length / 3600).toFixed(1)} h` : `${Math.round(length / 86400)} days`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB", "TiB"][power - 1]}` : `${bytes} B`;
}

