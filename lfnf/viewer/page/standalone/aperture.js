// The views that a refocused image averages. `select_aperture_views` selects the same ones.

const getDistance = (a, b) => Math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2);

// Returns the captured views [row, col] within `radius` of `centre`: at most `maxCount`, evenly spaced.
export function selectApertureViews([rows, cols], centre, radius, maxCount) {
  const grid = Array.from({ length: radius ? rows * cols : 0 }, (_, i) => [Math.floor(i / cols), i % cols]);
  const views = grid.filter((view) => getDistance(view, centre) <= radius);
  if (views.length === 0) return [centre];
  if (views.length <= maxCount) return views;
  const findMaximum = (scores) => views[scores.indexOf(scores.reduce((a, b) => Math.max(a, b)))];
  const selection = [findMaximum(views.map((view) => -getDistance(view, centre)))];
  let distances = views.map(() => Infinity);
  while (selection.length < maxCount) {
    distances = distances.map((distance, i) => Math.min(distance, getDistance(views[i], selection.at(-1))));
    selection.push(findMaximum(distances));
  }
  return selection;
}
