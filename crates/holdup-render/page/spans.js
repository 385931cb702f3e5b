// A track's spans of time, in order and never overlapping.

/**
 * The first index whose time is later than `time`.
 * @param {Float64Array} times
 * @param {number} time
 */
export function firstAfter(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {number[]} steps Threes of gap, length and label. */
export function unpackSpans(steps) {
  const count = steps.length / 3;
  const [starts, ends, labels] = [new Float64Array(count), new Float64Array(count), new Uint32Array(count)];
  for (let index = 0, time = 0; index < count; index++) {
    starts[index] = time += steps[3 * index];
    ends[index] = time += steps[3 * index + 1];
    labels[index] = steps[3 * index + 2];
  }
  return { starts, ends, labels };
}
