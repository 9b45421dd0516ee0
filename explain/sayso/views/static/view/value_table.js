// The numbers on show: those of the whole answer, of a part of it, or of a running estimate.

export class ValueTable {
  /** `low` and `high` are null where the intervals are not known. */
  constructor({ values, low, high }) {
    Object.assign(this, { values, low, high });
    this.largest = Math.max(...values.map(Math.abs));
    this.ranking = [...values.keys()].sort((a, b) => Math.abs(values[b]) - Math.abs(values[a]));
    this.decimals = Math.max(1, Math.min(6, 2 - Math.floor(Math.log10(this.largest || 1))));
  }

  /** For the answer's tokens from `first` to `last`, as `Result.for_span` has it. */
  static fromTokens(result, first, last) {
    const total = (rows) => rows.slice(first, last + 1).reduce((sum, row) => sum.map((x, i) => x + row[i]));
    const values = total(result.token_values);
    if (!result.token_margins && !result.exact) return new ValueTable({ values, low: null, high: null });
    const margins = result.token_margins ? total(result.token_margins) : values.map(() => 0);
    const moved = (sign) => values.map((value, i) => value + sign * margins[i]);
    return new ValueTable({ values, low: moved(-1), high: moved(1) });
  }

  hasInterval(i) {
    return this.low !== null && this.low[i] < this.high[i];
  }

  isUncertain(i) {
    return this.hasInterval(i) && this.low[i] <= 0 && 0 <= this.high[i];
  }

  format(number) {
    const size = Math.abs(number).toFixed(this.decimals);
    return Number(size) ? (number < 0 ? "−" : "+") + size : size;
  }

  interval(i) {
    return `${this.format(this.low[i])} to ${this.format(this.high[i])}`;
  }

  paint(node, i) {
    setShade(node, this.values[i] / (this.largest || 1));
    node.classList.toggle("uncertain", this.isUncertain(i));
  }
}

/** Colour a node by a share between -1 and 1. The stylesheet has the scale. */
export function setShade(node, share) {
  node.classList.toggle("against", share < 0);
  node.style.setProperty("--strength", `${(100 * Math.abs(share) ** 0.8).toFixed(1)}%`);
}

export function formatPlayerLabel(player) {
  return player.name && player.name !== player.text ? `${player.name}: ${player.text}` : player.text;
}
