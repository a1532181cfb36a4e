// This runs before the first paint, so that a chosen theme does not flash the other.
try {
  document.documentElement.dataset.theme = localStorage.getItem("oncelog-theme") ?? "";
} catch {
  // Storage is turned off, so the system's theme applies.
}
