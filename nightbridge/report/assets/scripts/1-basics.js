"use strict";
// The page's scripts are joined in the order of their names.
// Text from the run reaches the page only through `append` and attributes, so it is never read as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// What can be a column or a test, by name. Each has a `kind`: word, flag, number, or share (shown in per cent).
const fields = new Map(data.fields.map((field) => [field.name, field]));

// A trial's or a reference's true value; null where it has none.
function valueOf(row, field) {
  if ("place" in field) return row.metrics[field.place];
  const holder = field.isParameter ? row.config : row;
  return Object.hasOwn(holder, field.name) ? holder[field.name] : null;
}

// Rounded as the terminal rounds: `toFixed` agrees with it, except that an exact tie must go to the even digit.
function rounded(value, digits) {
  if (!Number.isInteger(value * 2 ** (digits + 1))) return value.toFixed(digits);
  const places = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return value.toLocaleString("en", { ...places, roundingMode: "halfEven", useGrouping: false });
}

function textOf(row, field) {
  const value = valueOf(row, field);
  if (value === null) return "-";
  if (field.kind === "share") return rounded(100 * value, 1);
  return field.digits ? rounded(value, field.digits) : String(value);
}

function fill(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, ...rest) => fill(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);
