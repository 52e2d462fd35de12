// The filter box. A test means what it means to `leaderboard --where` (filters.py); spaces part several tests.
const TEST = /^([^<>=!]+)(<=|>=|!=|==?|<|>)([^<>=]+)$/;
const ORDERINGS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const FLAGS = new Map([["true", true], ["yes", true], ["on", true], ["false", false], ["no", false], ["off", false]]);
const NAMED_BY_VALUE = ["family", "source", "arm", "status", "variant", "loss"];
const SAME_NUMBER = 1e-12;

class FilterError extends Error {}

const isChoice = (field, text) => field.choices.some((choice) => choice.toLowerCase() === text);

function readValue(field, text) {
  if (field.kind === "flag") {
    if (!FLAGS.has(text)) throw new FilterError(`${field.name} must be true or false, not "${text}".`);
    return FLAGS.get(text);
  }
  if (field.kind === "word") {
    if (field.isClosed && !isChoice(field, text)) {
      throw new FilterError(`${field.name} must be one of ${field.choices.join(", ")}, not "${text}".`);
    }
    return text;
  }
  const digits = text.replace(/%$/, "");
  const value = Number(digits);
  if (!digits || Number.isNaN(value)) throw new FilterError(`${field.name} needs a number, not "${text}".`);
  const inPerCent = text.endsWith("%") || (field.kind === "share" && value > 1);
  return inPerCent ? value / 100 : value;
}

function isSame(value, wanted) {
  if (value === null) return false;
  if (typeof wanted === "number") return Math.abs(value - wanted) < SAME_NUMBER;
  return String(value).toLowerCase() === String(wanted);
}

// A word alone names a family, source, arm, status, variant or loss. Any other is looked for in reasoning and errors.
function readWord(word) {
  const name = NAMED_BY_VALUE.find((name) => fields.has(name) && isChoice(fields.get(name), word));
  if (name) return (row) => isSame(valueOf(row, fields.get(name)), word);
  return (row) => String(row.trial) === word || `${row.reasoning} ${row.error}`.toLowerCase().includes(word);
}

function readTest(test) {
  if (!/[<>=]/.test(test)) return readWord(test);
  const parts = TEST.exec(test);
  if (!parts) throw new FilterError(`A test looks like family=ridge or t2v_r1>=30%, not "${test}".`);
  const [, name, sign, given] = parts;
  const field = data.fields.find((field) => field.name.toLowerCase() === name);
  if (!field) throw new FilterError(`There is no parameter or metric "${name}". "Add a column" lists them.`);
  if (sign in ORDERINGS) {
    if (["word", "flag"].includes(field.kind)) throw new FilterError(`${name} is not a number, so test it with = or !=.`);
    const limit = readValue(field, given);
    return (row) => valueOf(row, field) !== null && ORDERINGS[sign](valueOf(row, field), limit);
  }
  const wanted = given.split(",").map((text) => readValue(field, text));
  const isWanted = (row) => wanted.some((value) => isSame(valueOf(row, field), value));
  return sign === "!=" ? (row) => !isWanted(row) : isWanted;
}

// The tests in the box, each as a function of a trial. It throws a FilterError that says what is wrong.
function readFilter(text) {
  const tight = text.toLowerCase().replace(/\s+/g, " ").replace(/ ?([<>=!,]) ?/g, "$1");
  return tight.split(" ").filter(Boolean).map(readTest);
}
